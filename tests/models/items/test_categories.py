"""However categories and gaps are spelt, the fit is the same."""

import numpy as np
import oracle
import pandas as pd
import polars as pl
import pytest
from scenarios import binary_table

from fastem import LatentClass


@pytest.mark.parametrize("codes", [[1, 2], [1, 5], [10, 1000], [0.0, 1.0], [False, True], ["no", "yes"]])
def test_codes_do_not_matter(codes):
    plain, coded = (LatentClass(2).fit(np.array(each)[binary_table()]) for each in ([0, 1], codes))
    assert (coded.loglik, coded.n_params, coded.bic) == (plain.loglik, 9, plain.bic)
    assert coded.categories == [codes] * 4


def _spellings():
    table = binary_table()
    gaps = np.arange(4) == np.arange(200)[:, None] % 4  # no row is complete
    gaps[0] = True
    objects = np.where(gaps, None, table)
    words = np.where(gaps, None, np.array(["no", "yes"])[table])
    frame = pd.DataFrame(objects, columns=list("abcd"))
    return np.where(gaps, -1, table), [
        np.where(gaps, np.nan, table),
        np.ma.array(table, mask=gaps),
        np.ma.array(table.astype(bool), mask=gaps),
        objects.tolist(),
        np.where(gaps, pd.NA, table),
        np.where(gaps, " ", words).tolist(),
        np.where(gaps, np.nan, words).tolist(),
        *(frame.astype(dtype) for dtype in ("object", "float", "Int64", "boolean", "category")),
        *(pd.DataFrame(words).astype(dtype) for dtype in ("object", "string", "category")),
        pl.DataFrame(objects.tolist(), orient="row"),
        pl.DataFrame(objects.tolist(), orient="row").cast(pl.Boolean),
        *(
            pl.DataFrame(words.tolist(), orient="row").cast(dtype)
            for dtype in (pl.String, pl.Categorical, pl.Enum(["no", "yes"]))
        ),
    ]


@pytest.mark.parametrize("spelling", range(len(_spellings()[1])))
def test_every_spelling_of_missing_gives_one_fit(spelling):
    coded, spellings = _spellings()
    fit = LatentClass(2).fit(spellings[spelling])
    assert fit.loglik == LatentClass(2, missing=-1).fit(coded).loglik
    assert fit.loglik == pytest.approx(oracle.Classes(coded).loglik(fit.params))
    assert fit.n_obs == 199
    np.testing.assert_allclose(fit.predict_proba(spellings[spelling])[0], fit.params["weights"])


def test_parameter_count():
    responses = np.random.default_rng(0).integers(0, [2, 3, 5], (300, 3))
    fit = LatentClass(2).fit(responses, tol=0, max_iter=3)
    assert (fit.n_params, fit.params["probs"].shape) == (15, (2, 3, 5))
    assert not fit.params["probs"][:, 0, 2:].any()
