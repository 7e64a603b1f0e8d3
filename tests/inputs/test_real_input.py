"""Input as people hold it gives the clean result, or an error that names the cause."""

from collections import namedtuple

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scenarios import LINKAGE, TWO_COINS, assert_same

import fastem
from fastem import BinomialMixture, LatentClass, MultinomialMixture, SplitMultinomial

CLASSES = LatentClass(2)
TRUTH = {"probs": [[[0.85, 0.15]] * 6, [[0.3, 0.7]] * 6], "weights": [0.6, 0.4]}
CODES, LABELS = CLASSES.simulate(TRUTH, 200, seed=1, return_labels=True)
FRAME = pd.DataFrame(CODES + 1, columns=list("abcdef"))
TEXT = FRAME.map({1: "no", 2: "yes"}.get)


def with_value(frame, value, rows=slice(0, 9)):
    frame = frame.astype(object)
    frame.loc[rows, "b"] = value
    return frame


@pytest.mark.parametrize("keyword", ["labels", "sample_weight", "tosses"])
def test_a_shuffled_index_is_refused(keyword):
    heads, beside = FRAME["a"].sample(frac=1, random_state=1), pd.Series(LABELS + 3 * (keyword != "labels"))
    with pytest.raises(ValueError, match=f"{keyword}.*order"):
        BinomialMixture(2).fit(heads, **{"tosses": 5, keyword: beside})


def test_rows_shuffled_together_are_fine():
    shuffled, labels = FRAME.sample(frac=1, random_state=1), pd.Series(LABELS)
    with pytest.raises(ValueError, match=r"labels.*order"):
        CLASSES.fit(shuffled, labels=labels)
    fit = CLASSES.fit(shuffled, labels=labels[shuffled.index])
    assert fit.loglik == pytest.approx(CLASSES.fit(FRAME, labels=labels).loglik)


def test_columns_are_matched_by_name():
    fit, reordered = CLASSES.fit(TEXT), TEXT.iloc[:, ::-1]
    assert CLASSES.e_step(fit.params, reordered).loglik == pytest.approx(fit.loglik)
    assert CLASSES.fit(reordered, init=fit.params).n_iter <= 2
    one = LatentClass(1).fit(reordered)
    assert fastem.lr_test(one, fit, n_replicates=19, seed=1).statistic == pytest.approx(2 * (fit.loglik - one.loglik))


def test_labels_of_counts_are_matched_or_refused():
    with pytest.raises(ValueError, match="cell"):
        SplitMultinomial(LINKAGE).fit(pd.Series(np.repeat([1, 2, 3, 4], [75, 18, 70, 34])).value_counts())
    named = SplitMultinomial(dict(zip("abcd", LINKAGE, strict=True)))
    assert named.fit(namedtuple("Counts", "a c d b")(75, 70, 34, 18)).params["t"] == pytest.approx(0.60674666)


@pytest.mark.parametrize("code", [".", "NA", "nan", "#NULL!", "-99", "N/A"])
def test_text_that_looks_like_a_gap_must_be_settled(code):
    frame = with_value(TEXT, code)
    with pytest.raises(ValueError, match=r"'b'.*missing="):
        CLASSES.fit(frame)
    assert LatentClass(2, missing=code).fit(frame).loglik == pytest.approx(CLASSES.fit(with_value(TEXT, None)).loglik)


def test_numbers_are_matched_by_value():
    digits = FRAME.astype(str)
    with pytest.raises(ValueError, match=r"'b'.*1.0"):
        CLASSES.fit(with_value(digits, "1.0"))
    assert LatentClass(2, missing=99).fit(with_value(digits, "99.0")).categories[1] == ["1", "2"]
    fit = CLASSES.fit(digits)
    np.testing.assert_array_equal(fit.predict_proba(FRAME), fit.predict_proba(digits))


def test_an_id_column_is_refused():
    with pytest.raises(ValueError, match=r"'id'.*ID"):
        CLASSES.fit(FRAME.assign(id=range(200)))


@pytest.mark.parametrize(
    ("model", "frame", "row"),
    [
        (CLASSES, TEXT, [f"Do you agree with {name}?" for name in TEXT]),
        (CLASSES, FRAME, FRAME.sum()),
        (MultinomialMixture(2), FRAME, FRAME.sum()),
    ],
)
def test_a_header_or_totals_row_is_refused(model, frame, row):
    with pytest.raises(ValueError, match=r"row 200.*total"):
        model.fit(pd.concat([frame, pd.DataFrame([list(row)], columns=frame.columns)], ignore_index=True))


@pytest.mark.parametrize(
    ("frame", "n_categories"),
    [
        (with_value(TEXT, "None"), 3),
        (with_value(TEXT, "rare", 5), 3),
        (TEXT.assign(b=[f"state {i % 40}" for i in range(200)]), 40),
        (pd.DataFrame({"a": ["x", "y", "z"], "b": ["u", "v", "w"]}), 3),
    ],
)
def test_ordinary_data_are_not_refused(frame, n_categories):
    assert len(LatentClass(1).fit(frame).categories[1]) == n_categories


def test_other_containers_are_read():
    gaps = CLASSES.fit(with_value(FRAME, None))
    assert_same(CLASSES.fit(with_value(FRAME, pd.io.stata.StataMissingValue(101))).params, gaps.params)
    views = pa.table({name: pa.array(TEXT[name].tolist(), pa.string_view()) for name in TEXT})
    for table in (views, pa.RecordBatch.from_pandas(TEXT)):
        assert_same(CLASSES.fit(table).params, CLASSES.fit(TEXT).params)
    heads = BinomialMixture(2).simulate(TWO_COINS, 100, tosses=10, seed=1)
    assert_same(BinomialMixture(2).fit(pl.LazyFrame({"h": heads}), 10).params, BinomialMixture(2).fit(heads, 10).params)


def test_a_fit_predicts_by_keyword_and_on_its_own_simulations():
    assert BinomialMixture(2).fit([1, 2, 8, 9], 10).predict(heads=[0, 10], tosses=10).tolist() == [0, 1]
    fit = CLASSES.fit(TEXT)
    simulated, labels = fit.model.simulate(fit.params, 500, seed=1, return_labels=True)
    assert (fit.predict(simulated) == labels).mean() > 0.85


def test_smoothed_counts_point_to_the_pseudocount():
    for model, counts in (SplitMultinomial(LINKAGE), [75.5, 18.5, 70.5, 0.5]), (MultinomialMixture(2), CODES + 0.5):
        with pytest.raises(ValueError, match="pseudocount"):
            model.fit(counts)


def test_an_eqn_file_with_a_formula_on_each_line(tmp_path):
    (path := tmp_path / "easy.model").write_text(
        "# old\nD + (1-D) * g\n(1-D) * (1-g)\n\n(1-D) * g\nD + (1-D) * (1-g)\n"
    )
    fit = SplitMultinomial.from_eqn(path).fit([80, 20, 30, 70])
    assert (fit.params["D"], fit.params["g"]) == pytest.approx((0.5, 0.6))


@pytest.mark.parametrize("names", [("new1", "new_2", "old1", "old_2"), ("9", "10", "a", "b")])
def test_cells_that_tools_sort_differently_need_names(names, tmp_path):
    branches = ["new {} (1-D)*g", "new {} D+(1-D)*(1-g)", "old {} D+(1-D)*g", "old {} (1-D)*(1-g)"]
    (path := tmp_path / "2ht.eqn").write_text("\n".join(map(str.format, branches, names, strict=True)))
    model = SplitMultinomial.from_eqn(path)
    with pytest.raises(ValueError, match="keyed by cell name"):
        model.fit([30, 70, 80, 20])
    assert model.fit(dict(zip(names, [30, 70, 80, 20], strict=True))).params["D"] == pytest.approx(0.5)
