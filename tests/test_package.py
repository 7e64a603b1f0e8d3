"""The layout of the package, and its public face."""

import ast
import doctest
import inspect
import re
from pathlib import Path

import pytest

import fastem

ROOT = Path(fastem.__file__).parent
LAYERS = ["hints", "extras", "files", "report", "plots", "simd", "parallel", "inputs", "solver", "inference", "results"]
LAYERS += ["models", "comparison", "studies", "storage"]


def _imports(path):
    return [node.module for node in ast.parse(path.read_bytes()).body if isinstance(node, ast.ImportFrom)]


def _public_calls():
    for name in fastem.__all__:
        value = getattr(fastem, name)
        if inspect.isfunction(value):
            yield name, value
            continue
        for member, method in inspect.getmembers(value, lambda each: inspect.isroutine(each) and callable(each)):
            if member[0] != "_" and (getattr(method, "__module__", None) or "").startswith("fastem"):
                yield f"{name}.{member}", method


CALLS = dict(_public_calls())


def test_imports_run_one_way():
    for path in ROOT.glob("*/**/*.py"):
        used = {module.split(".")[1] for module in _imports(path) if module.startswith("fastem.")}
        assert used <= set(LAYERS[: LAYERS.index(path.relative_to(ROOT).parts[0]) + 1]), path


@pytest.mark.parametrize("family", ["mixture", "counts", "items", "cells"])
def test_a_family_imports_no_other(family):
    modules = [module for path in (ROOT / "models" / family).glob("*.py") for module in _imports(path)]
    assert {module.split(".")[2] for module in modules if module.startswith("fastem.models.")} <= {
        family,
        "mixture",
        "base",
    }


def test_the_solver_names_no_model():
    for path in (ROOT / "solver").rglob("*.py"):
        assert not re.findall(
            r"\b(coins?|dice|die|tosses|mixtures?|latent|cells?|trees?)\b", path.read_text("utf-8"), re.I
        ), path


@pytest.mark.parametrize("name", CALLS)
def test_every_parameter_has_a_type_and_a_description(name):
    parameters = [each for each in inspect.signature(CALLS[name]).parameters.values() if each.name != "self"]
    described = re.findall(r"^\*?([\w, ]+?)(?: :|$)", inspect.getdoc(CALLS[name]), re.MULTILINE)
    for parameter in parameters:
        assert parameter.kind is not parameter.VAR_KEYWORD
        assert str(parameter.annotation) not in ("typing.Any", str(parameter.empty))
        assert parameter.name in ", ".join(described).split(", ")


@pytest.mark.parametrize("name", [name for name, call in CALLS.items() if ">>>" in call.__doc__])
def test_the_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestParser().get_doctest(inspect.getdoc(CALLS[name]), {"fastem": fastem}, name, None, 0)
    assert doctest.DocTestRunner().run(example).failed == 0


def test_help_shows_the_options_and_their_defaults():
    assert inspect.signature(fastem.LatentClass(2).fit).parameters["max_iter"].default == 10_000
    assert "tol : float, default 1e-08" in fastem.LatentClass.fit.__doc__


def test_a_misspelt_keyword_names_the_call():
    with pytest.raises(TypeError, match=r"BinomialMixture.fit\(\) got .* 'n_start'. Did you mean 'n_starts'"):
        fastem.BinomialMixture(2).fit([1, 2], tosses=3, n_start=5)
    with pytest.raises(TypeError, match=r"select\(\) got .* 'mising'. Did you mean 'missing'"):
        fastem.select(fastem.LatentClass, [[0], [1]], mising=9)
    with pytest.raises(TypeError, match=r"Fit.bootstrap\(\) got .* 'threads'"):
        fastem.BinomialMixture(1).fit([1, 2], tosses=3).bootstrap(5, threads=2)
