"""Split multinomials: published values, the split itself, and .eqn files."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sympy
from hypothesis import given
from hypothesis import strategies as st
from scenarios import LINKAGE, assert_close

import fastem
from fastem import SplitMultinomial

ABO = SplitMultinomial({"A": "p^2 + 2*p*r", "B": "q**2 + 2*q*r", "AB": "2*p*q", "O": "r²"}, simplexes=[("p", "q", "r")])


def test_the_linkage_split_is_the_textbook_one():
    model = SplitMultinomial(LINKAGE)
    assert list(model.split.values()) == [("1/4", "(1 - t)/4"), ("(1 - t)/4",), ("1/4", "t/4"), ("t/4",)]
    assert "cell 0 = 1/4 + (1 - t)/4" in str(model.split)
    step = model.e_step({"t": 0.3}, [75, 18, 70, 34])
    assert step.latent_counts["0"]["(1 - t)/4"] == pytest.approx(75 * 0.7 / 1.7)
    assert step.latent_counts["2"]["t/4"] == pytest.approx(70 * 0.3 / 1.3)
    np.testing.assert_allclose(step.responsibilities.sum(axis=1), 1)


def test_linkage_iterates():
    path = SplitMultinomial(LINKAGE).fit([100] * 4, init={"t": 0.3}, method="em", trace=True).trace["t"]
    assert path[[1, 2, 3, -1]] == pytest.approx([0.465753, 0.494288, 0.499048, 0.5], abs=5e-7)


@pytest.mark.parametrize("options", [{}, {"init": {"t": 0}}, {"init": {"t": 1}}, {"init": {"t": 0}, "method": "em"}])
def test_linkage_is_the_root_of_the_score(options):
    assert SplitMultinomial(LINKAGE).fit([75, 18, 70, 34], **options).params["t"] == pytest.approx(0.60674666, abs=1e-8)


def test_dempster_laird_and_rubin():
    model = SplitMultinomial(["1/2 + t/4", "(1-t)/4", "(1-t)/4", "t/4"])
    path = model.fit([125, 18, 20, 34], init={"t": 0.5}, method="em", trace=True).trace["t"]
    assert path[1:5] == pytest.approx([0.608247423, 0.624321050, 0.626488879, 0.626777322], abs=2e-9)


def test_gene_counting():
    fit = ABO.fit({"O": 176, "A": 182, "B": 60, "AB": 17}, init=dict.fromkeys("pqr", 1 / 3), method="em", trace=True)
    assert [fit.trace[name][1] for name in "pqr"] == pytest.approx([0.2984674, 0.11149425, 0.5900383], abs=1e-7)
    assert_close(fit.params, {"p": 0.2644443, "q": 0.0931688, "r": 0.6423869})
    implied = SplitMultinomial(
        ["2*p - p^2 - 2*p*q", "(1-p)^2 - (1-p-q)^2", "2*p*q", "(1-p-q)^2"], simplexes=[("p", "q", "r")]
    )
    assert_close(implied.fit([182, 60, 17, 176]).params, fit.params)


def test_equal_and_fixed():
    cells = [["D1 + (1-D1)*g", "(1-D1)*(1-g)"], ["(1-D2)*g", "D2 + (1-D2)*(1-g)"]]
    tied = SplitMultinomial(cells, equal=[("D1", "D2")]).fit([[80, 20], [30, 70]])
    assert_close(tied.params, {"D1": 0.5, "D2": 0.5, "g": 0.6})
    fixed = SplitMultinomial(cells, fixed={"g": 0.5}).fit([80, 20, 30, 70])
    assert_close(fixed.params, {"D1": 0.6, "D2": 0.4, "g": 0.5})
    assert (tied.n_params, fixed.n_params, fixed.stderr["g"]) == (2, 2, 0)


def test_hard_assignment_gives_each_cell_to_its_likeliest_term():
    fit = SplitMultinomial(["1/4 + 3*t/4", "3*(1-t)/4"]).fit([60, 40], init={"t": 0.5}, method="hard")
    assert fit.params["t"] == pytest.approx(0.6)


@st.composite
def trees(draw):
    symbols, cells = sympy.symbols("a b c d"), [0] * 3

    def grow(probability, depth):
        if depth == 0 or (depth < 3 and draw(st.booleans())):
            cells[draw(st.integers(0, 2))] += probability
            return
        branch = draw(st.sampled_from([*symbols, *([sympy.Rational(1, 3)] * (depth < 4))]))
        grow(probability * branch, depth - 1)
        grow(probability * (1 - branch), depth - 1)

    grow(sympy.Integer(1), 4)
    return [sympy.sympify(cell) for cell in cells]


@given(
    cells=trees(),
    form=st.sampled_from([sympy.sympify, sympy.expand, sympy.factor, lambda cell: str(cell).replace("**", "^")]),
)
def test_the_split_equals_the_cell_and_is_positive(cells, form):
    model = SplitMultinomial([[form(cell) for cell in cells], ["e", "1 - e"]])
    for cell, terms in zip(cells, model.split.values(), strict=False):
        assert sympy.expand(sum(map(sympy.sympify, terms)) - cell) == 0
        for term in terms:
            atoms = sympy.sympify(term.replace("(1 - ", "(not_"))
            assert atoms.as_coeff_Mul()[0] > 0
            assert not atoms.has(sympy.Add)


def test_a_large_expanded_tree_splits_compactly():
    names, cells = iter(sympy.symbols("x0:31")), [0] * 4
    leaves = [sympy.Integer(1)]
    for _ in range(5):
        leaves = [leaf * branch for leaf, x in zip(leaves, names, strict=False) for branch in (x, 1 - x)]
    for i, leaf in enumerate(leaves):
        cells[i * 7 % 4] += leaf
    assert max(map(len, SplitMultinomial([sympy.expand(cell) for cell in cells]).split.values())) <= 8


def test_a_cell_that_needs_a_higher_degree():
    model = SplitMultinomial(["1 - 3*t + 3*t^2", "3*t*(1-t)"])
    assert model.split["0"] == ("t**3", "(1 - t)**3")


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["a", "(1-a)*b"], r"cell 0 \('a'\) to cell 1.*must sum to one"),
        (["2*t", "1 - 2*t"], r"cell 1 \('1 - 2\*t'\) can be negative"),
        (["p", "q", "1 - p - q"], "cell 2.*simplexes"),
        (["(1 - 2*t)^2", "4*t*(1-t)"], "cell 0.*no split"),
        (["1/t", "t"], "cell 0.*divides by a parameter"),
        (["t", "exp(t)"], "cell 1.*not a polynomial"),
        (["t^0.5", "t"], "cell 0.*exponent"),
        (["2t", "t"], "cell 0.*an operator"),
        (["__import__('os')", "t"], "cell 0.*not a polynomial"),
        (["t" + "+t" * 200_000], "cell 0.*characters long"),
        (["(" * 5000 + "t" + ")" * 5000], "cell 0.*nested"),
        (["t^999999999"], "cell 0.*degree"),
        (["9^9^9^9*t"], "cell 0.*degree"),
        (["*".join(f"(a{i} + b{i})" for i in range(60))], "cell 0.*limit"),
        (["1/2", "1/2"], "parameters"),
    ],
)
def test_bad_cells_are_named(cells, message):
    with pytest.raises(ValueError, match=message):
        SplitMultinomial(cells)


def test_a_deep_missing_branch_is_noticed():
    branches = ["*".join([*(f"(1-a{j})" for j in range(i)), f"a{i}"]) for i in range(45)]
    with pytest.raises(ValueError, match="sum to one"):
        SplitMultinomial(branches)


def test_bad_counts_and_constraints():
    with pytest.raises(ValueError, match="fixed has 'u'"):
        SplitMultinomial(LINKAGE, fixed={"u": 0.5})
    with pytest.raises(ValueError, match=r"cell 3 \('t/4'\) has probability zero"):
        SplitMultinomial(LINKAGE, fixed={"t": 0}).fit([1, 2, 3, 4])
    with pytest.raises(ValueError, match=r"cell 1 .* of replicate 1 has -2"):
        SplitMultinomial(LINKAGE).fit_many([[1, 2, 3, 4], [1, -2, 3, 4]])
    with pytest.raises(ValueError, match="4 cells"):
        SplitMultinomial(LINKAGE).fit([1, 2, 3])
    with pytest.raises(ValueError, match="lacks cell 'O'"):
        ABO.fit({"A": 1, "B": 2, "AB": 3})
    with pytest.raises(ValueError, match="part of a simplex"):
        SplitMultinomial(ABO.cells, simplexes=ABO.simplexes, equal=[("p", "q")])


EQUATIONS = [
    "old hit D",
    "old hit (1-D)*g",
    "old miss (1 - D) * (1 - g)",
    "new fa (1-D)*g",
    "new cr D",
    "new cr (1-D)*(1-g)",
]
COUNTS = {"cr": 70, "fa": 30, "hit": 80, "miss": 20}


def _read(tmp_path, text):
    (tmp_path / "model.eqn").write_bytes(text.encode())
    return SplitMultinomial.from_eqn(tmp_path / "model.eqn")


@pytest.mark.parametrize(
    "first", ["", "6\n", "Recognition\n", "My 2HT model\n", "Tree Category Equation\n", "# note\n\n6\n"]
)
@pytest.mark.parametrize(("mark", "gap", "end"), [("", " ", "\n"), ("\ufeff", "\t", "  # comment\r\n\r\n")])
def test_eqn_files_as_they_are_saved(tmp_path, first, mark, gap, end):
    model = _read(tmp_path, mark + first + end.join(line.replace(" ", gap, 2) for line in EQUATIONS))
    assert model.cell_names == ("hit", "miss", "fa", "cr")
    assert_close(model.fit(COUNTS).params, {"D": 0.5, "g": 0.6})


def test_counts_are_matched_by_name(tmp_path):
    model = _read(tmp_path, "\n".join(EQUATIONS))
    people = {"id": ["x", "y"], **{name: [count, 2 * count] for name, count in COUNTS.items()}}
    for many in (pd.DataFrame(people), pl.DataFrame(people), [COUNTS, COUNTS]):
        assert model.fit_many(many).params["g"] == pytest.approx([0.6, 0.6])
    assert model.fit(pd.Series(COUNTS)).params["g"] == pytest.approx(0.6)
    with pytest.raises(ValueError, match="keyed by cell name"):
        model.fit([80, 20, 30, 70])


def test_numbered_cells(tmp_path):
    in_order = _read(tmp_path, "1 1 a\n1 2 (1-a)*b\n1 10 (1-a)*(1-b)")
    shuffled = _read(tmp_path, "1 1 a\n1 10 (1-a)*(1-b)\n1 2 (1-a)*b")
    for fit in (in_order.fit([50, 40, 10]), shuffled.fit({10: 10, 1: 50, 2: 40})):
        assert_close(fit.params, {"a": 0.5, "b": 0.8})
    with pytest.raises(ValueError, match="keyed by cell name"):
        shuffled.fit([50, 40, 10])


def test_trees_may_reuse_cell_names(tmp_path):
    assert _read(tmp_path, "a no 1-p\na yes p\nb no 1-q\nb yes q").cell_names == ("a_no", "a_yes", "b_no", "b_yes")


@pytest.mark.parametrize(
    ("text", "message"), [("", "no equations"), ("t a p\nt b\nt c 1-p", "line 2"), ("t a p\nt b (1-p", "line 2.*'b'")]
)
def test_bad_eqn_files(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        _read(tmp_path, text)


@pytest.mark.parametrize("first", ["old and new items", "old 2HT model", "MPT model 1", "Größe der Schwelle"])
def test_titles_that_look_like_equations(tmp_path, first):
    (tmp_path / "model.eqn").write_bytes("\n".join([first, *EQUATIONS]).encode("cp1252"))
    assert SplitMultinomial.from_eqn(tmp_path / "model.eqn").cell_names == ("hit", "miss", "fa", "cr")


@pytest.mark.parametrize("first", ["z sure 1.0", "tree3 sure 1"])
def test_a_certain_tree_on_the_first_line_is_kept(tmp_path, first):
    assert _read(tmp_path, "\n".join([first, *EQUATIONS])).cell_names[0] == "sure"


def test_a_model_takes_its_own_simulations(tmp_path):
    model, truth = _read(tmp_path, "\n".join(EQUATIONS)), {"D": 0.5, "g": 0.6}
    assert_close(model.fit(model.simulate(truth, 10**6, seed=1)).params, truth, atol=0.005)
    table = fastem.study(model, truth, n=10**6, n_replicates=3, seed=1, methods={"own": model.fit_many}).table
    assert table["rmse"].max() < 0.005


def test_labels_are_never_ignored():
    genotypes = {0: "(1-t)^2", 1: "2*t*(1-t)", 2: "t^2"}
    counts = pd.Series([0] * 10 + [1] * 20 + [2] * 70).value_counts()
    for cells in (list(genotypes.values()), dict(reversed(genotypes.items()))):
        for each in (counts, counts.sort_index(), counts.to_frame().T):
            assert SplitMultinomial(cells).fit(each).params["t"] == pytest.approx(0.8)
    trees = SplitMultinomial([{"hit": "h", "miss": "1-h"}, {"fa": "f", "cr": "1-f"}])
    nested = [pd.Series({"miss": 20, "hit": 80}), {"cr": 70, "fa": 30}]
    assert_close(trees.fit(nested).params, {"h": 0.8, "f": 0.3})
    assert_close(trees.fit_many([nested, nested]).params, {"h": [0.8, 0.8]})
    with pytest.raises(ValueError, match="twice"):
        trees.fit(pd.Series([8, 2, 3, 7, 5], index=["hit", "miss", "fa", "cr", "cr"]))


def test_symbols_are_names():
    t, a = sympy.symbols("t a")
    fit = SplitMultinomial([t * a, t * (1 - a), 1 - t], fixed={a: 0.5}).fit([1, 2, 7], init={t: 0.5})
    assert_close(fit.params, {"t": 0.3, "a": 0.5})
