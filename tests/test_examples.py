"""The example studies, run small."""

import runpy
import sys
from pathlib import Path

import pandas as pd
import pytest

pytestmark = pytest.mark.slow
EXAMPLES = Path(__file__).parents[1] / "examples"


def run(monkeypatch, name, n_replicates):
    monkeypatch.setattr(sys, "argv", [name, str(n_replicates)])
    return pd.DataFrame(runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")["study"].table)


@pytest.mark.extended
@pytest.mark.long
def test_number_of_classes(monkeypatch):
    table = run(monkeypatch, "number_of_classes", 1)
    assert len(table) == 4 * 3 * 4 and table.query("n == 1000 and parameter != 'aic'")["mean"].mean() > 0.7


def test_classes_and_outcome(monkeypatch):
    bias = run(monkeypatch, "classes_and_outcome", 20).query("high == 0.8").groupby("parameter")["bias"].mean()
    assert bias["naive[1]"] < -0.2 and abs(bias["BCH[1]"]) < 0.08


@pytest.mark.extended
def test_power(monkeypatch):
    table = run(monkeypatch, "power", 25).set_index(["odds_ratio", "high", "n"])
    power = table.query("parameter == 'coef[1, 1]'")["power"]
    assert power[1.3, 0.7, 200] < 0.6 < 0.9 < power[1.8, 0.85, 800]


def test_survey(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "Agg")
    paper = runpy.run_path(str(EXAMPLES / "survey.py"), run_name="__main__")
    assert paper["model"].n_components == 3 and len(list(tmp_path.iterdir())) == 4
    assert paper["second"].wald_test("age").pvalue < 0.001 < paper["second"].wald_test("region").pvalue
    assert paper["visits"].pairs["difference"] == pytest.approx([-2, -3, -1], abs=0.25)


def test_robust_intervals(monkeypatch):
    coverage = run(monkeypatch, "robust_intervals", 100).groupby(["coins", "method"])["coverage"].mean()
    assert coverage.pop(("varying", "wald")) < 0.87 and coverage.min() > 0.91
