"""Simulate trials of coin tosses, find the coins, and compare them with the truth."""

import argparse
import time

import numpy as np

import fastem
from fastem.parallel.workers import usable_cores
from fastem.report import Report
from fastem.warm_up import compile_kernels


def _run(trials: int, tosses: int, n_coins: int, seed: int) -> Report:
    coins = fastem.BinomialMixture(n_coins)
    shares = np.arange(2.0, n_coins + 2)
    probs = np.linspace(0.45, 0.8, n_coins) if n_coins <= 2 else np.linspace(0.1, 0.9, n_coins)
    truth = {"weights": shares / shares.sum(), "probs": probs}

    began = time.perf_counter()
    heads = coins.simulate(truth, trials, tosses=tosses, seed=seed, dtype=np.min_scalar_type(tosses))
    simulated = time.perf_counter()
    fit = coins.fit(heads, tosses=tosses)
    values = {"truth": truth, "estimate": fit.params, "stderr": fit.stderr}
    fitted = time.perf_counter()

    columns = {name: np.concatenate(list(each.values())) for name, each in values.items()}
    return Report.of(
        [f"{trials:,} trials of {tosses:,} tosses, each with one of {n_coins} coins"],
        {"parameter": fit.param_names, **columns},
        [
            f"Status: {fit.status} after {fit.n_passes} passes. {fit.n_agreeing} of {fit.n_runs} runs agree.",
            f"Simulated in {simulated - began:.3f} s and fitted in {fitted - simulated:.3f} s "
            f"on {usable_cores()} threads.",
        ],
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m fastem", description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--trials", type=count, default=10_000_000, help="number of trials")
    parser.add_argument("--tosses", type=count, default=10, help="tosses in each trial")
    parser.add_argument("--coins", type=count, default=2, help="number of coins")
    parser.add_argument("--seed", type=int, default=1, help="seed of the simulation")
    parser.add_argument("--compile", action="store_true", help="only compile every kernel into the cache")
    arguments = parser.parse_args()
    if arguments.compile:
        began = time.perf_counter()
        compile_kernels()
        print(f"Every kernel is compiled ({time.perf_counter() - began:.0f} s).")
        return
    try:
        _run(1000, 10, 2, 0)  # loads or compiles the kernels, so that the times are the work's own
        print(_run(arguments.trials, arguments.tosses, arguments.coins, arguments.seed))
    except ValueError as error:
        parser.error(str(error))


def count(text: str) -> int:
    """A positive whole number, which may be typed as 1e7 or 10,000,000."""
    value = float(text.replace(",", ""))
    if not (value >= 1 and value.is_integer()):
        raise ValueError(text)
    return int(value)


if __name__ == "__main__":
    main()
