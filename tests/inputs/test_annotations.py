"""Groups, covariates, labels, weights and outcomes, as people save and type them."""

from decimal import Decimal

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scenarios import assert_close
from scipy import sparse, special

import fastem
from fastem import BinomialMixture, LatentClass, MultinomialMixture, PoissonMixture

N, MODEL, RNG = 600, LatentClass(2), np.random.default_rng(0)
AGE = RNG.uniform(18, 80, N).round()
IS_SECOND = RNG.random(N) < special.expit(0.07 * (AGE - 55))
ITEMS = (RNG.random((N, 5)) < np.where(IS_SECOND, 0.8, 0.2)[:, None]).astype(int)
FRAME, SEX = pd.DataFrame(ITEMS, columns=list("abcde")), RNG.choice(["female", "male"], N).astype(object)


def with_value(column, row, value):
    changed = column.astype(object if isinstance(value, str) else column.dtype)
    changed[row] = value
    return changed


ORDER = ["male", "female"]
ORDERED = pd.Categorical(SEX, ORDER, ordered=True)


@pytest.mark.parametrize(
    "column",
    [
        pd.Categorical(SEX, ORDER),
        pd.DataFrame({"sex": ORDERED}),
        pl.DataFrame({"sex": SEX.tolist()}, {"sex": pl.Enum(ORDER)}),
        pa.array(ORDERED),
        pa.chunked_array([pa.array(ORDERED[:9]), pa.array(ORDERED[9:])]),
        pd.Series(pd.arrays.ArrowExtensionArray(pa.array(ORDERED))),
    ],
    ids=lambda column: type(column).__name__,
)
@pytest.mark.parametrize("data", [ITEMS, da.from_array(ITEMS, chunks=(250, 5))], ids=["in memory", "dask"])
def test_levels_keep_their_declared_order(column, data):
    assert MODEL.fit(data, groups=column).groups == ORDER
    assert MODEL.fit(data, covariates=column).covariate_names[0].endswith("[female]")
    assert MODEL.fit(data, labels=column).component_names == ORDER
    assert MODEL.fit_many(data[None], groups=column).groups == ORDER
    assert MODEL.fit(ITEMS).outcome_means(ITEMS, outcome=column).levels == ORDER


@pytest.mark.parametrize(
    "table", [pa.table({"sex": ORDERED}), pa.table({"sex": ORDERED}).to_pandas(types_mapper=pd.ArrowDtype)]
)
def test_items_do_too(table):
    assert LatentClass(1).fit(table).categories == [ORDER]


def test_a_dictionary_without_an_order_is_sorted():
    assert MODEL.fit(ITEMS, groups=pa.array(["male", *SEX[1:]]).dictionary_encode()).groups == ["female", "male"]


@pytest.mark.parametrize("hold", [list, pa.array, pl.Series, lambda ids: list(map(Decimal, ids)), np.uint64])
@pytest.mark.parametrize("first", [2**60, 0])
def test_ids_stay_integers(hold, first):
    ids = [first + row % 3 for row in range(N)]
    assert MODEL.fit(ITEMS, groups=hold(ids)).groups == ids[:3]


def test_ids_that_no_integer_type_holds():
    assert MODEL.fit(ITEMS, groups=[2**63 + 1, 2**63 + 2, -1] * 200).groups == [-1, 2**63 + 1, 2**63 + 2]


@pytest.mark.parametrize(
    "call",
    [
        lambda frame, age: MODEL.fit(frame, covariates={"age": age}),
        lambda frame, age: MODEL.fit(ITEMS, covariates={"a": frame["a"], "age": age}),
        lambda frame, age: MODEL.fit_many([frame], covariates=[{"age": age}]),
        lambda frame, age: MODEL.fit(frame).regress(frame, covariates={"age": age}),
        lambda frame, age: MODEL.fit(frame, covariates={"age": AGE}).predict(frame, covariates={"age": age}),
    ],
)
def test_a_dict_of_series_in_another_order_is_refused(call):
    with pytest.raises(ValueError, match=r"covariates\['age'\] has the index of .* in another order"):
        call(FRAME.sample(frac=1, random_state=1), pd.Series(AGE))


def test_as_many_replicates_as_rows():
    sets, sex, age = np.stack([ITEMS[:60]] * 60), SEX[:60].tolist(), AGE[:60]
    for shared in ({"groups": sex}, {"covariates": np.column_stack([age, age**2]).tolist()}):
        assert MODEL.fit_many(sets, **shared).loglik == pytest.approx(MODEL.fit(sets[0], **shared).loglik)


def test_a_dict_of_covariates_by_replicate():
    sets, ages = ITEMS.reshape(2, 300, 5), AGE.reshape(2, 300)
    fits = MODEL.fit_many(sets, covariates={"age": ages, "sex": SEX[:300]})
    assert_close(fits[1].params, MODEL.fit(sets[1], covariates={"age": ages[1], "sex": SEX[:300]}).params, atol=1e-6)


def test_a_chunk_without_labels():
    names = np.where(np.arange(N) < 50, np.where(IS_SECOND, "ill", "well"), None)
    expected = MODEL.fit(ITEMS, labels=names)
    for labels in (names, da.from_array(names, chunks=200)):
        fit = MODEL.fit(da.from_array(ITEMS, chunks=(200, 5)), labels=labels)
        assert (fit.component_names, fit.loglik) == (["ill", "well"], pytest.approx(expected.loglik))
    numbers = np.where(np.arange(N) < 50, 1.0 - IS_SECOND, np.nan)
    assert MODEL.fit(ITEMS, labels=numbers).loglik == pytest.approx(expected.loglik)
    marked = LatentClass(2, missing="?").fit(ITEMS, labels=[name or "?" for name in names])
    assert marked.loglik == pytest.approx(expected.loglik)
    coded = LatentClass(2, missing=9).fit(ITEMS, labels=np.nan_to_num(numbers, nan=9))
    assert coded.loglik == pytest.approx(expected.loglik)


@pytest.mark.parametrize(
    "call",
    [
        lambda model, column: model.fit(ITEMS, covariates={"age": column}),
        lambda model, column: model.fit(ITEMS, groups=np.where(column == 999, 999, 1)),
        lambda model, column: model.fit(da.from_array(ITEMS), covariates=da.from_array(column)),
        lambda model, column: model.fit(ITEMS).regress(ITEMS, covariates=column),
        lambda model, column: model.fit(ITEMS).outcome_means(ITEMS, outcome=column),
        lambda model, column: model.fit(ITEMS, covariates=AGE).predict(ITEMS, covariates=column),
    ],
)
def test_a_marker_of_gaps_is_never_a_value(call):
    with pytest.raises(ValueError, match=r"has a gap \(999.*\) in row 7.*give missing= as a dict"):
        call(LatentClass(2, missing=999), with_value(AGE, 7, 999))


def test_a_marker_for_the_items_alone_leaves_the_covariates_real():
    model = LatentClass(2, missing=dict.fromkeys(FRAME, AGE[0]))
    assert model.fit(FRAME, covariates=AGE).loglik == MODEL.fit(FRAME, covariates=AGE).loglik


DAYS = np.datetime64("2020-01-01") + np.arange(N) % 400


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"groups": with_value(SEX, 3, ".")}, r"groups has a gap \('.'\) in row 3"),
        ({"groups": with_value(SEX, 3, "Male")}, "the rarer in row 3"),
        ({"groups": np.sin(np.arange(N))}, "600 labels in 600 rows"),
        ({"covariates": DAYS.astype(str)}, "mostly spells dates"),
        ({"covariates": pd.Series(DAYS).dt.strftime("%d/%m/%Y")}, "mostly spells dates"),
        ({"covariates": pd.Series(DAYS).dt.strftime("%b %d, %Y")}, "mostly spells quantities"),
        ({"covariates": [f"{age:.0f}%" for age in AGE]}, "mostly spells numbers, such as '80%'"),
        ({"covariates": [f"${age * 1000:,.0f}" for age in AGE]}, "mostly spells numbers"),
        ({"covariates": [f"{age:.0f} years" for age in AGE]}, "mostly spells quantities"),
        ({"covariates": with_value(AGE, 599, "Total")}, "mostly spells numbers.*'Total' in row 599"),
        ({"covariates": [f"person {row // 2}" for row in range(N)]}, "300 levels, which hardly repeat"),
    ],
)
def test_text_that_is_no_factor_is_refused(keywords, message):
    with pytest.raises(ValueError, match=message):
        MODEL.fit(ITEMS, **keywords)


@pytest.mark.parametrize("keyword", ["groups", "covariates", "outcome"])
@pytest.mark.parametrize(("rows", "text"), [([599], "Total"), ([4], "other"), ([4, 9], "femle"), ([4, 9, 11], "F")])
def test_a_stray_level_is_named(keyword, rows, text):
    column = {keyword: with_value(SEX, rows, text)}
    with pytest.warns(UserWarning) as caught:
        result = MODEL.fit(ITEMS).outcome_means(ITEMS, **column) if keyword == "outcome" else MODEL.fit(ITEMS, **column)
    assert f"{keyword} has {text!r} in row {rows[0]}" in str(caught[0].message)
    assert str(caught[0].message) in result.summary()


def test_a_selection_and_a_saved_fit_keep_the_caution(tmp_path):
    with pytest.warns(UserWarning, match="9999.0 in row 7"):
        best = fastem.select(LatentClass, ITEMS, covariates=with_value(AGE, 7, 9999), n_components=[1, 2, 3]).best
    best.save(tmp_path / "fit")
    assert "9999.0 in row 7" in fastem.load(tmp_path / "fit").summary()


@pytest.mark.filterwarnings("ignore::fastem.IdentifiabilityWarning", "ignore::fastem.ConvergenceWarning")
@pytest.mark.parametrize(
    "column",
    [
        RNG.lognormal(10, 1.5, N),
        RNG.lognormal(0, 1, N) * (RNG.random(N) < 0.1),
        RNG.choice([0, 1, 10, 100, 1000], N),
        np.arange(N) < 6,
        RNG.choice(["18-24", "25-34", "35-44", "65+"], N),
        RNG.choice(["agree", "disagree", "A+", "A-"], N, p=[0.7, 0.1, 0.1, 0.1]),
        np.where(np.arange(N) % 25, "employed", "unemployed"),
        np.where(np.arange(N) % 25, "north east", "north west"),
        np.where(np.arange(N) % 25, "group A", "group B"),
        RNG.choice(["0", "1", "2", "3+"], N),
        RNG.integers(-1, 8, N),
        np.array([f"site {i}" for i in RNG.integers(30, size=N)]),
        pd.Categorical(with_value(SEX, 3, "NA")),
    ],
)
def test_ordinary_covariates_pass_without_a_word(column):
    assert MODEL.fit(ITEMS, covariates=column, init={"probs": [[0.2] * 5, [0.8] * 5]}).converged


SURVEY = RNG.integers(800, 9000, N)


@pytest.mark.parametrize(
    "fit",
    [
        lambda: MODEL.fit(ITEMS, sample_weight=SURVEY),
        lambda: MODEL.fit(ITEMS, sample_weight=np.full(N, 1000)),
        lambda: MODEL.fit(ITEMS[:80], sample_weight=SURVEY[:80]),
        lambda: MODEL.fit(ITEMS, sample_weight=with_value(SURVEY, [1, 2, 3], 1), covariates=AGE + RNG.random(N)),
        lambda: MODEL.fit(ITEMS, sample_weight=SURVEY * (np.arange(N) % 5 > 0), covariates=AGE + RNG.random(N)),
        lambda: MODEL.fit_many(da.from_array(ITEMS[None]), sample_weight=SURVEY),
        lambda: MODEL.fit(da.from_array(np.tile(ITEMS, (250, 1))), sample_weight=np.tile(SURVEY, 250)),
        lambda: MODEL.fit(ITEMS, sample_weight=SURVEY, covariates=AGE + RNG.random(N)),
        lambda: MODEL.fit(MODEL.simulate({"probs": [[0.3] * 40, [0.7] * 40]}, N, seed=1), sample_weight=SURVEY),
        lambda: MODEL.fit(da.from_array(ITEMS, chunks=(20, 5)), sample_weight=SURVEY),
        lambda: MODEL.fit_many([ITEMS] * 2, sample_weight=SURVEY),
        lambda: BinomialMixture(2).fit(ITEMS.sum(axis=1), 5, sample_weight=SURVEY),
    ],
)
def test_a_surveys_whole_weights_are_not_taken_for_frequencies(fit):
    with pytest.raises(ValueError, match="weight_type='sampling'"):
        _ = fit().stderr


def _tables():
    """Of 3 million rows each, so that most of their counts are large."""
    items = MODEL.simulate({"probs": [[0.3] * 9, [0.7] * 9]}, 3_000_000, seed=1, dtype=np.uint8)
    yield MODEL, np.arange(512)[:, None] >> np.arange(9) & 1, np.bincount(items @ (1 << np.arange(9)))
    dice = MultinomialMixture(2)
    rolls = dice.simulate({"probs": [[0.2] * 5, [0.6] + [0.1] * 4]}, 3_000_000, tosses=9, seed=1)
    keys, counts = np.unique(rolls @ 10 ** np.arange(5), return_counts=True)
    yield dice, keys[:, None] // 10 ** np.arange(5) % 10, counts


def test_tables_of_large_counts_stay_tables():
    for model, rows, counts in _tables():
        assert len(rows) > 500 and model.fit(rows, sample_weight=counts).n_obs == 3_000_000
        assert model.fit(da.from_array(rows, chunks=(50, -1)), sample_weight=counts).n_obs == 3_000_000


def test_a_table_without_one_of_its_columns_is_still_one():
    rows, counts = np.arange(128)[:, None] >> np.arange(7) & 1, SURVEY[:128]
    assert LatentClass(1).fit(rows[:, :5], sample_weight=counts).n_obs == counts.sum()


def test_a_table_says_nothing_of_a_second_steps_weights():
    table = FRAME.value_counts().reset_index()
    fit = MODEL.fit(table[list("abcde")], sample_weight=table["count"])
    with pytest.raises(ValueError, match="weight_type='sampling'"):
        fit.regress(FRAME, covariates=AGE, sample_weight=SURVEY)


@pytest.mark.parametrize("totals", [["Total"] * 5, ["Total", *[None] * 4]])
def test_a_tables_totals_are_refused(totals):
    table = FRAME.value_counts().reset_index()
    with pytest.raises(ValueError, match="'Total' in column 'a', and the weight of all the others"):
        MODEL.fit(
            pd.DataFrame([*table.to_numpy()[:, :5], totals], columns=list("abcde")), sample_weight=[*table["count"], N]
        )


@pytest.mark.parametrize(
    "fit",
    [
        lambda counts: PoissonMixture(2).fit(counts[:, 0]),
        lambda counts: PoissonMixture(2).fit(sparse.csr_array(counts)),
        lambda counts: MultinomialMixture(2).fit_many([counts] * 2),
        lambda counts: BinomialMixture(2).fit_many([counts[:, 0]] * 2, counts.sum(axis=1)),
    ],
)
def test_totals_of_counts_are_refused_in_any_call(fit):
    with pytest.raises(ValueError, match=r"row 600 of .* is the sum of all the others"):
        fit(np.vstack([1 + ITEMS, (1 + ITEMS).sum(axis=0)]))


@pytest.mark.parametrize("family", [MultinomialMixture, PoissonMixture])
def test_a_column_of_totals_is_refused(family):
    with pytest.raises(ValueError, match="column 'all' of counts is the sum of all the others"):
        family(2).fit(FRAME.assign(all=FRAME.sum(axis=1)))
    twins = np.column_stack([ITEMS[:, 0], ITEMS[:, 0], np.zeros(N, int)]) * 2
    assert family(1).fit(twins).converged


def test_columns_that_each_lost_other_rows_are_refused():
    items, age = FRAME.drop(3), pd.Series(AGE).drop(590)
    with pytest.raises(ValueError, match="covariates has the index of responses in part: row 3"):
        MODEL.fit(items, covariates=age)
    assert MODEL.fit(items, covariates=pd.Series(AGE).drop(3).reset_index(drop=True)).converged


@pytest.mark.parametrize(("rows", "code"), [(slice(7, None, 3), 9999), (slice(7, None, 20), -9)])
def test_codes_for_gaps_in_an_outcome_are_named(rows, code):
    with pytest.warns(UserWarning, match=f"outcome has {code}.0 in row 7 and like values"):
        MODEL.fit(ITEMS).outcome_means(ITEMS, outcome=with_value(AGE, rows, code))


@pytest.mark.parametrize("slip", ["yse", "y", "yes.", "yess"])
def test_a_stray_spelling_of_an_answer_is_named(slip):
    answers = FRAME.replace({0: "no", 1: "yes"})
    answers.loc[7, "b"] = slip
    with pytest.warns(UserWarning, match=f"column 'b' has '{slip}' in row 7.*spelling of 'yes'"):
        MODEL.fit(answers)


def test_fixed_params_find_their_columns(tmp_path):
    frame, covariates = FRAME.assign(a=1 - FRAME["a"]), pd.DataFrame({"age": AGE, "sex": SEX})
    fit = MODEL.fit(frame, covariates=covariates)
    held = LatentClass(2, fixed=fit.params).fit(frame.iloc[:, ::-1], covariates=covariates.iloc[:, ::-1])
    held.save(tmp_path / "fit")
    assert held.loglik == pytest.approx(fit.loglik) and fastem.load(tmp_path / "fit").model == held.model


def test_a_group_without_observations_is_named():
    with pytest.warns(fastem.IdentifiabilityWarning, match="group 'male' has no observations"):
        MODEL.fit(np.where((SEX == "male")[:, None], np.nan, ITEMS), groups=SEX)


def test_a_surveys_weights_do_not_hide_an_id():
    with pytest.raises(ValueError, match="If it is an ID"):
        MODEL.fit(FRAME[:200].assign(id=range(200)), sample_weight=SURVEY[:200], weight_type="sampling")


@pytest.mark.parametrize("model", [MultinomialMixture(2), PoissonMixture(2)])
def test_a_sparse_frame_stays_sparse(model, monkeypatch):
    counts = RNG.poisson(np.where(np.arange(60) % 2 == IS_SECOND[:, None], 0.15, 0.01))
    dense = pd.DataFrame(counts, columns=[f"w{j}" for j in range(60)])
    frame, expected = dense.astype(pd.SparseDtype(int, 0)), model.fit(dense)
    shares = expected.predict_proba(dense)
    monkeypatch.setattr(pd.DataFrame, "to_numpy", None)
    monkeypatch.setattr(pd.DataFrame, "__array__", None)
    fit = model.fit(frame)
    assert (fit.items, fit.loglik) == (expected.items, pytest.approx(expected.loglik))
    np.testing.assert_allclose(fit.predict_proba(frame.iloc[:, ::-1]), shares, atol=1e-6)


def test_repeated_sparse_entries_are_read_as_scipy_reads_them():
    matrix = sparse.csr_array((np.ones(4, bool), [0, 0, 1, 1], [0, 3, 4]), (2, 2))
    assert MultinomialMixture(1).fit(matrix).params["probs"].tolist() == [[1 / 3, 2 / 3]]
    assert matrix.nnz == 4
