"""The layout of the package, and its public face."""

import ast
import doctest
import graphlib
import importlib
import inspect
import re
from pathlib import Path

import pytest

import fastem

ROOT = Path(fastem.__file__).parent
LAYERS = ["hints", "extras", "files", "report", "plots", "simd", "parallel", "inputs", "solver", "problem", "search"]
LAYERS += ["inference", "mixture", "families", "trees", "results", "models", "comparison", "studies", "storage"]


def _name_of(path):
    return ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__")


SOURCES = {_name_of(path): ast.parse(path.read_bytes()) for path in ROOT.rglob("*.py")}


def _imports(tree):
    """The package's modules that are imported anywhere: also in a function, or only for types."""
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert not node.level
            inner = [f"{node.module}.{alias.name}" for alias in node.names]
            names |= {name if name in SOURCES else node.module for name in inner}
    return names & SOURCES.keys()


IMPORTS = {name: _imports(tree) for name, tree in SOURCES.items()}
CLASSES = [node for tree in SOURCES.values() for node in ast.walk(tree) if isinstance(node, ast.ClassDef)]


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


def test_there_are_no_import_circles():
    assert len(list(graphlib.TopologicalSorter(IMPORTS).static_order())) == len(SOURCES)


def test_a_folder_imports_only_the_layers_below_it():
    for name, imported in IMPORTS.items():
        if name.count(".") > 1:
            allowed = LAYERS[: LAYERS.index(name.split(".")[1]) + 1]
            assert {module.partition(".")[2].partition(".")[0] for module in imported} <= set(allowed), name


@pytest.mark.parametrize("family", ["categorical", "gaussian", "glm", "multinomial", "poisson"])
def test_no_family_is_known_to_another(family):
    """But for plain coins and counts, which `glm` extends."""
    folder = f"fastem.families.{family}"
    for name, imported in IMPORTS.items():
        is_extension = name.startswith("fastem.families.glm") and family in ("multinomial", "poisson")
        if name.startswith("fastem.families") and not name.startswith(folder) and not is_extension:
            assert not [module for module in imported if module.startswith(folder)], name


def test_no_function_is_attached_to_a_class():
    for name in SOURCES.keys() - {"fastem.__main__"}:
        for kind in vars(importlib.import_module(name)).values():
            if inspect.isclass(kind) and kind.__module__ == name:
                ours = [each for each in vars(kind).values() if inspect.isfunction(each) and each.__module__ in SOURCES]
                assert all(each.__qualname__.startswith(f"{kind.__qualname__}.") for each in ours), kind


def test_no_method_is_a_stub():
    for kind in CLASSES:
        for method in kind.body:
            assert not (isinstance(method, ast.FunctionDef) and "NotImplementedError" in ast.unparse(method)), kind.name


def test_the_solver_names_no_model():
    for path in (ROOT / "solver").rglob("*.py"):
        assert not re.findall(
            r"\b(coins?|dice|die|tosses|mixtures?|latent|cells?|trees?)\b", path.read_text("utf-8"), re.I
        ), path


@pytest.mark.parametrize("name", CALLS)
def test_every_parameter_has_a_type_and_a_description(name):
    parameters = [each for each in inspect.signature(CALLS[name]).parameters.values() if each.name != "self"]
    described = re.findall(r"^\**([\w, ]+?)(?: :|$)", inspect.getdoc(CALLS[name]), re.MULTILINE)
    for parameter in parameters:
        assert parameter.kind is not parameter.VAR_KEYWORD or name == "grid"  # whose keywords are the user's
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
