"""Whatever a public function is given, it answers soundly or raises ValueError or TypeError."""

import contextlib
import functools
import os
import traceback
import warnings
from dataclasses import fields
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scenarios
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from scenarios import LINKAGE, TWO_COINS

import fastem

ODD = [None, True, -1, 0, 1, 2, 3, 0.5, 10**30, 1e300, np.nan, np.inf, 1j, "", "x", "2", b"x", {}, [], [[]], range(3)]
scalars = st.sampled_from(ODD)
shapes = arrays.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=4)
dtypes = st.sampled_from(["?", "u1", "i1", "i8", "u8", "f2", "f8", "c16", "U1", "S1", "M8[D]"])
small = arrays.arrays(np.int64, shapes, elements=st.integers(-1, 3))
junk = st.one_of(
    scalars,
    small,
    small.map(np.ndarray.tolist),
    small.map(lambda x: x / 2),
    small.map(lambda x: np.ma.masked_less(x, 0)),
    small.filter(lambda x: x.ndim == 2).map(pd.DataFrame),
    arrays.arrays(dtypes, shapes).filter(lambda x: x.ndim),
    st.lists(st.lists(scalars, max_size=4) | scalars, max_size=4),
    st.dictionaries(st.sampled_from(["weights", "probs", "c", "t", 0]), scalars | small, max_size=2),
)
OPTIONS = dict.fromkeys(
    ["method", "init", "n_starts", "seed", "tol", "max_iter", "trace", "n_threads", "executor"], ...
)


@functools.cache
def _calls():
    """Each public function with good arguments. An argument that is ... is left to its default."""
    calls = {"count_tosses": (fastem.count_tosses, {"x": ["HT"]})}
    for scenario in (scenarios.coins, scenarios.dice, scenarios.classes, scenarios.tree):
        case = scenario(np.random.default_rng(0), 200)
        model, fit, is_mixture = case.model, case.fit(), scenario is not scenarios.tree
        name = {scenarios.coins: "heads", scenarios.classes: "responses"}.get(scenario, "counts")
        few = case.rows(slice(4)) if is_mixture else case
        data = {name: few.data, **few.keywords, **dict.fromkeys(["sample_weight", "labels"] * is_mixture, ...)}
        tosses = {"tosses": 5} if scenario in (scenarios.coins, scenarios.dice) else {}
        drawn = {"n": 20, "n_replicates": 3, "seed": 1, **tosses}
        own = {each.name: getattr(model, each.name) for each in fields(model)}
        functions = {
            "model": (type(model), own),
            "fit": (model.fit, data | OPTIONS),
            "fit_many": (model.fit_many, data | {name: [few.data] * 2}),
            "e_step": (model.e_step, data | {"params": case.truth}),
            "m_step": (model.m_step, {"counts": model.e_step(case.truth, case.data, **case.keywords).counts}),
            "simulate": (model.simulate, {"params": case.truth, "dtype": ..., **drawn}),
            "study": (fastem.study, {"model": model, "truth": case.truth, "methods": ..., **drawn}),
            "confint": (fit.confint, {"level": ..., "method": ...}),
            "goodness_of_fit": (fit.goodness_of_fit, {"n_replicates": ..., "seed": ...}),
            "bootstrap": (fit.bootstrap, {"n_replicates": 3, "parametric": ..., "seed": ..., "executor": ...}),
            "lr_test": (fastem.lr_test, {"null": fit, "alternative": fit, "n_replicates": 3, "seed": ...}),
            "predict": (lambda x, fit=fit, few=few: fit.predict(x, **few.keywords), {"x": few.data}),
            "impute": (lambda x, fit=fit: fit.impute(x), {"x": few.data}),
        }
        if not is_mixture:
            del functions["predict"]
        if scenario is not scenarios.classes:
            del functions["impute"]
        calls |= {f"{scenario.__name__}.{key}": call for key, call in functions.items()}
    select = {
        "model": fastem.BinomialMixture,
        "heads": [1, 5, 9],
        "tosses": 10,
        "n_components": [1, 2],
        "criterion": ...,
    }
    return calls | {"select": (fastem.select, select)}


@contextlib.contextmanager
def answers_or_refuses():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        warnings.filterwarnings("ignore", "No component can produce")
        try:
            yield
        except (ValueError, TypeError) as error:
            # An error from deeper down would not name the cause.
            frame = traceback.extract_tb(error.__traceback__)[-1]
            assert Path(frame.filename).is_relative_to(Path(fastem.__file__).parent), error
            assert frame.line.startswith("raise") or "argument" in str(error), error


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", _calls())
def test_the_good_arguments_are_accepted(name):
    function, arguments = _calls()[name]
    assert function(**{key: value for key, value in arguments.items() if value is not ...}) is not None


@pytest.mark.parametrize("name", _calls())
@settings(max_examples=int(os.environ.get("FASTEM_FUZZ_EXAMPLES", 60)))
@given(data=st.data())
@pytest.mark.extended
@pytest.mark.long
def test_one_wrong_argument(name, data):
    function, arguments = _calls()[name]
    arguments = arguments | {data.draw(st.sampled_from(list(arguments))): data.draw(junk)}
    with answers_or_refuses():
        result = function(**{key: value for key, value in arguments.items() if value is not ...})
        if isinstance(result, fastem.Fit | fastem.Fits):
            assert np.isfinite(result.loglik).all()
            assert all(np.all((values >= 0) & (values <= 1)) for values in result.params.values())
            assert result.summary()


pieces = st.sampled_from([*"ab12 ()+-*/^.,#\n\t", "**", "1e400", "0", "(1-a)", "²", "é", "\0", "9" * 30])


@settings(max_examples=500)
@given(text=st.lists(pieces, max_size=12).map("".join) | st.text(max_size=8))
def test_any_cell(text):
    with answers_or_refuses():
        model = fastem.SplitMultinomial([text, f"1 - ({text})"])
        assert np.isfinite(model.fit([3, 4]).loglik)


@settings(max_examples=200)
@given(content=st.lists(pieces | st.just("\nt c "), max_size=20).map(lambda text: "".join(text).encode()) | st.binary())
def test_any_eqn_file(tmp_path, content):
    (tmp_path / "any.eqn").write_bytes(content + b"\nu x p\nu y 1-p")
    with answers_or_refuses():
        assert "p" in fastem.SplitMultinomial.from_eqn(tmp_path / "any.eqn").split.__repr__()


@pytest.mark.parametrize(
    "request_",
    [
        lambda: fastem.BinomialMixture(10**6),
        lambda: fastem.BinomialMixture(2).simulate(TWO_COINS, 10**12, tosses=10),
        lambda: fastem.SplitMultinomial(LINKAGE).simulate({"t": 0.5}, 10, n_replicates=10**12),
        lambda: fastem.SplitMultinomial(LINKAGE).fit([1, 2, 3, 4]).bootstrap(10**12),
        lambda: fastem.study(fastem.BinomialMixture(2), TWO_COINS, n=10, tosses=10, n_replicates=10**12, seed=1),
        lambda: fastem.LatentClass(1000).fit(np.eye(2000, dtype=int)),
        lambda: fastem.LatentClass(1).fit(np.eye(2500, dtype=int)).stderr,
    ],
)
def test_requests_past_a_limit(request_):
    with pytest.raises(ValueError, match=r"limit|from 1 to"):
        request_()
