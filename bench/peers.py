"""Compare fastem with NumPy, JAX, StepMix, scikit-learn, mixtools and flexmix, and write the docs' tables and chart.

    python bench/peers.py [coins_and_items] [families]

Everyone gets the same data, the same start and one core. The peers run plain EM, for exactly the iterations
that bring it within 1e-6 of the maximum. Then each runs once more with its own default stopping rule.

A second table has what users feel: the default call, against the time that a peer's random starts take to get as high.
"""

import functools
import importlib
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path
from typing import NamedTuple

if hasattr(os, "sched_setaffinity"):  # before any library counts the cores; R inherits it
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])

os.environ["TQDM_DISABLE"] = "1"  # StepMix's progress bars

import baselines
import matplotlib.pyplot as plt
import numpy as np
from llvmlite.binding import get_host_cpu_name

import fastem

ACCURACY = 1e-6
SAME_HEIGHT, PATIENCE = 0.01, 60  # in log-likelihood, and in seconds
SEARCH_HEADING = "The default call, against random starts of a peer until one is within 0.01 of its log-likelihood:"
DOCS = Path(__file__).parents[1] / "docs"


class Job(NamedTuple):
    """`data` is heads out of `tosses`, or binary items. `start` is (components, columns): the chances of a 1."""

    name: str
    data: np.ndarray
    tosses: int
    start: np.ndarray

    @property
    def is_coins(self):
        return self.tosses > 1

    def fit(self, **options):
        if self.is_coins:
            return fastem.BinomialMixture(len(self.start)).fit(
                self.data, self.tosses, init={"probs": self.start[:, 0]}, **options
            )
        start = np.stack([1 - self.start, self.start], axis=-1)
        return fastem.LatentClass(len(self.start)).fit(self.data, init={"probs": start}, **options)

    def chances(self, probs):
        return probs[..., None] if self.is_coins else probs[..., 1]


class AbsentError(Exception):
    """A peer is not installed."""


def timed(function):
    """The best of three runs, or of one if it is slow, and the result."""
    times = []
    while len(times) < 3 and sum(times) < 5:
        began = time.perf_counter()
        result = function()
        times.append(time.perf_counter() - began)
    return min(times), result


# A peer takes a job and the iterations, or None for its own rule. It gives None if it lacks the model or a rule.


def run_fastem(job, iterations):
    return timed(lambda: job.chances(job.fit(**({"tol": ACCURACY} if iterations else {})).params["probs"]))


def run_numpy(job, iterations):
    if iterations is None:
        return None
    if job.is_coins:
        return timed(lambda: baselines.few_coins(job.data[:, 0], job.tosses, job.start[:, 0], iterations)[:, None])
    start = np.stack([1 - job.start, job.start], axis=-1).reshape(len(job.start), -1)
    return timed(lambda: baselines.of_items(job.data, 2).run(start, iterations)[1][:, 1::2])


def run_jax(job, iterations):
    if iterations is None:
        return None
    jax = _imported("jax")
    jax.config.update("jax_enable_x64", True)
    jnp = jax.numpy

    @jax.jit
    def solve(x, frequencies, start):
        def step(_, state):
            weights, p = state
            joint = (
                jax.scipy.special.logit(p) @ x.T + (job.tosses * jnp.log1p(-p).sum(axis=1) + jnp.log(weights))[:, None]
            )
            shares = jax.nn.softmax(joint, axis=0) * frequencies
            sizes = shares.sum(axis=1)
            return sizes / sizes.sum(), shares @ x / (job.tosses * sizes[:, None])

        return jax.lax.fori_loop(0, iterations, step, (jnp.full(len(start), 1 / len(start)), start))[1]

    def fit():
        if job.is_coins:
            return np.asarray(solve(np.arange(job.tosses + 1.0)[:, None], np.bincount(job.data[:, 0]), job.start))
        return np.asarray(solve(job.data.astype(float), 1.0, job.start))

    fit()  # compiles
    return timed(fit)


def run_stepmix(job, iterations):
    if job.is_coins:
        return None

    class Started(_imported("stepmix.stepmix").StepMix):
        def _initialize_parameters(self, x, random_state):
            super()._initialize_parameters(x, random_state)
            self._mm.set_parameters({"pis": job.start.copy()})

    rule = {"max_iter": iterations, "abs_tol": 0.0} if iterations else {}
    model = Started(len(job.start), measurement="bernoulli", progress_bar=0, **rule)
    return timed(lambda: model.fit(job.data).get_parameters()["measurement"]["pis"])


def run_mixtools(job, iterations):
    if not job.is_coins:
        return None
    rule = f", maxit = {iterations}, epsilon = 5e-8" if iterations else ""  # with less, it restarts on rounding
    call = f"multmixEM(cbind(x, n - x), lambda = rep(1 / k, k), theta = cbind(start, 1 - start), k = k{rule})"
    return _timed_in_r("mixtools", job, f"sort({call}$theta[, 1])")  # a restart may swap the coins


def run_flexmix(job, iterations):
    # It starts from responsibilities, so the first E step is done for it.
    first = "exp(x %*% t(log(start)) + (n - x) %*% t(log(1 - start)))"
    response, model = ("cbind(x, n - x)", 'FLXMRglm(family = "binomial")') if job.is_coins else ("x", "FLXMCmvbinary()")
    rule = f", control = list(iter.max = {iterations}, tolerance = 0)" if iterations else ""
    call = f"t(parameters(flexmix({response} ~ 1, cluster = prop.table({first}, 1), model = {model}{rule})))"
    return _timed_in_r("flexmix", job, f"plogis({call})" if job.is_coins else call)


def _imported(module):
    try:
        return importlib.import_module(module)
    except ImportError:
        raise AbsentError from None


def _in_r(package, tables, script):
    """The numbers that the script leaves in `result`. It sees the `tables` as matrices."""
    if (
        not shutil.which("Rscript")
        or subprocess.run(["Rscript", "-e", f"library({package})"], capture_output=True).returncode
    ):
        raise AbsentError
    lines = [
        f"suppressMessages(library({package}))",
        *(f'{name} <- as.matrix(read.table("{name}"))' for name in tables),
    ]
    with tempfile.TemporaryDirectory() as folder:
        for name, table in tables.items():
            np.savetxt(f"{folder}/{name}", table, "%.17g")
        text = "\n".join([*lines, script, 'writeLines(format(result, digits = 17), "result")'])
        subprocess.run(["Rscript", "-e", text], cwd=folder, check=True, stdout=subprocess.DEVNULL)
        return np.loadtxt(f"{folder}/result")


def _timed_in_r(package, job, expression):
    script = f"""k <- nrow(start); n <- {job.tosses}
        seconds <- system.time(result <- {expression})[["elapsed"]]; result <- c(seconds, result)"""
    seconds, *values = _in_r(package, {"x": job.data, "start": job.start}, script)
    return seconds, np.reshape(values, job.start.shape, order="F")


PEERS = {"fastem": run_fastem, "NumPy": run_numpy, "JAX": run_jax, "StepMix": run_stepmix}
PEERS |= {"mixtools": run_mixtools, "flexmix": run_flexmix}


def jobs():
    rng, start = np.random.default_rng(0), np.array([[0.3], [0.8]])
    for name, n, probs in [("200 trials", 200, [0.3, 0.8]), ("20,000 trials, close coins", 20_000, [0.4, 0.6])]:
        yield Job(name, baselines.draw_coins(rng, [0.4, 0.6], probs, n, 10)[:, None], 10, start)
    for name, n, n_items, k in [("500 × 8 items, K = 3", 500, 8, 3), ("50,000 × 24 items, K = 5", 50_000, 24, 5)]:
        truth = rng.dirichlet([2, 2], (k, n_items))
        yield Job(name, baselines.draw_items(rng, truth, n), 1, (truth[..., 1] + 0.5) / 2)


def measure(job, absent):
    """For each peer: its seconds, and how far from the maximum its default rule stops."""
    maximum = job.chances(job.fit(tol=1e-10).params["probs"])
    path = job.chances(job.fit(method="em", tol=1e-7, max_iter=10**6, trace=True).trace["probs"])
    iterations = int((abs(path - maximum).max(axis=(1, 2)) < ACCURACY).argmax())
    results = {}
    for name, run in PEERS.items():
        try:
            exact, default = (None, None) if name in absent else (run(job, iterations), run(job, None))
        except AbsentError:
            print(f"{name} is not installed, and is skipped.")
            absent.add(name)
            continue
        if exact is not None:
            distance = abs(exact[1] - maximum).max()
            assert distance < (1e-4 if name == "mixtools" else 2 * ACCURACY), (
                f"{name} is {distance:.1e} off on {job.name}"
            )
            label = name + f" (stopped at {distance:.0e})" * bool(distance > 2 * ACCURACY)
            results[label] = exact[0], None if default is None else abs(default[1] - maximum).max()
    return iterations, results


def bootstrap_tests():
    """Seconds a replicate of the test of 2 against 3 classes, with each library's defaults."""
    responses = fastem.LatentClass(2).simulate({"probs": [[[0.2, 0.8]] * 8, [[0.75, 0.25]] * 8]}, 500, seed=1)
    fits = [fastem.LatentClass(k).fit(responses) for k in (2, 3)]
    ours = timed(lambda: fastem.lr_test(*fits, seed=1))[0] / 999
    models = [
        _imported("stepmix.stepmix").StepMix(k, measurement="bernoulli", progress_bar=0, random_state=0) for k in (2, 3)
    ]
    return ours, timed(lambda: _imported("stepmix.bootstrap").blrt(*models, responses, n_repetitions=30))[0] / 30


def search_jobs():
    """Each has a name, binary items, a number of classes and any covariate."""
    rng, z = np.random.default_rng(1), np.random.default_rng(2).normal(size=(20_000, 1))
    steps = np.where(np.arange(12) < np.array([[0], [6], [12]]), 0.8, 0.2)
    yield "easy: 1,000 × 12, K = 3", fastem.LatentClass(3).simulate({"probs": steps}, 1000, seed=1), 3, None
    yield "hard: 400 × 30, K = 8", baselines.draw_items(rng, rng.dirichlet([3, 3], (8, 30)), 400), 8, None
    truth = {"probs": steps, "coef": [[0, 0], [0.3, 0.8], [-0.3, -0.6]]}
    yield "a covariate: 20,000 × 12, K = 3", fastem.LatentClass(3).simulate(truth, len(z), covariates=z, seed=1), 3, z


# Each restarts a peer until it reaches `target`. It returns the seconds, the starts and the best log-likelihood.


def search_stepmix(x, k, z, target):
    best, began, n_starts = -np.inf, time.perf_counter(), 0
    covariate = {"structural": "covariate", "structural_params": {"method": "newton-raphson", "lr": 1.0}}
    while best < target and time.perf_counter() - began < PATIENCE:
        settings = {"measurement": "bernoulli", "progress_bar": 0, "random_state": n_starts}
        model = _imported("stepmix.stepmix").StepMix(k, **settings, **({} if z is None else covariate))
        best, n_starts = max(best, model.fit(x, z).score(x, z) * len(x)), n_starts + 1
    return time.perf_counter() - began, n_starts, best


def search_flexmix(x, k, z, target):
    """Its default rule would stop too early to reach any maximum."""
    concomitant = "" if z is None else "concomitant = FLXPmultinom(~ z), data = data.frame(z = z[, 1]), "
    script = f"""set.seed(1); best <- -Inf; starts <- 0; began <- proc.time()[["elapsed"]]
        while (best < {target} && proc.time()[["elapsed"]] - began < {PATIENCE}) {{
            fit <- flexmix(x ~ 1, k = {k}, model = FLXMCmvbinary(), {concomitant}
                           control = list(tolerance = 1e-9, iter.max = 5000, minprior = 0))
            best <- max(best, logLik(fit)); starts <- starts + 1
        }}
        result <- c(proc.time()[["elapsed"]] - began, starts, best)"""
    return _in_r("flexmix", {"x": x, **({} if z is None else {"z": z})}, script)


def search_table(absent):
    lines = ["| job | library | starts | seconds | against fastem |", "|" + " --- |" * 5]
    for name, x, k, z in search_jobs():
        call = functools.partial(fastem.LatentClass(k).fit, x, covariates=z)
        call()  # compiles
        ours, fit = timed(call)
        lines.append(f"| {name} | fastem | {len(fit.start_logliks):,} | {ours:.3f} | 1× |")
        for peer, search in {"StepMix": search_stepmix, "flexmix": search_flexmix}.items():
            if peer not in absent:
                seconds, n_starts, best = search(x, k, z, fit.loglik - SAME_HEIGHT)
                short = f" (gave up {fit.loglik - best:.2g} below)" * bool(best < fit.loglik - SAME_HEIGHT)
                ratio = f"{'over ' * bool(short)}{seconds / ours:,.0f}×"
                lines.append(f"|  | {peer}{short} | {n_starts:,.0f} | {seconds:.3f} | {ratio} |")
    return lines


def scikit_learn_start(table, k, n_values, seed):
    """The log-likelihood that one start reaches, with the peer's defaults."""
    model = _imported("sklearn.mixture").GaussianMixture(k, covariance_type="diag", random_state=seed)
    return model.fit(table).score(table) * len(table)


def stepmix_start(table, k, n_values, seed):
    parts = {
        "values": {"model": "gaussian_diag_nan", "n_columns": n_values},
        "answers": {"model": "bernoulli_nan", "n_columns": table.shape[1] - n_values},
    }
    model = _imported("stepmix.stepmix").StepMix(k, measurement=parts, progress_bar=0, random_state=seed)
    return model.fit(table).score(table) * len(table)


def families():
    """fastem's default call, beside one start of a peer on each data set."""
    rng = np.random.default_rng(0)
    lines = [
        "| job | fastem's default, s | peer | its one start, s | its mean shortfall in log-likelihood |",
        "|" + " --- |" * 5,
    ]
    for peer, start, n_answers, gaps in ("scikit-learn", scikit_learn_start, 0, 0), ("StepMix", stepmix_start, 12, 0.1):
        for n_sets, n, k in (1, 100_000, 5), (50, 500, 3):
            tables = baselines.draw_mixed_items(rng, n_sets * n, k, 8, n_answers, gaps)[0].reshape(n_sets, n, -1)
            model = fastem.LatentClass(k, families=dict.fromkeys(range(8), "gaussian"))
            model.fit_many(tables)  # compiles
            ours, fits = timed(functools.partial(model.fit_many, tables))
            try:
                theirs, logliks = timed(
                    lambda start=start, tables=tables, k=k: [start(each, k, 8, s) for s, each in enumerate(tables)]
                )
            except AbsentError:
                print(f"{peer} is not installed, and is skipped.")
                continue
            items = "8 Gaussian and 12 binary items with gaps" if n_answers else "8 Gaussian items"
            name = f"{n:,} rows of {items}, K = {k}" if n_sets == 1 else f"{n_sets} such data sets of {n} rows, K = {k}"
            lines.append(f"| {name} | {ours:.2f} | {peer} | {theirs:.2f} | {np.mean(fits.loglik - logliks):,.2f} |")
    return [*lines, *regression_lines(rng), ""]


def regression_lines(rng):
    model, truth = fastem.PoissonMixture(3), {"effects": np.column_stack([[0, 1, 2], rng.normal(0, 0.3, (3, 3))])}
    for n_sets, n in (1, 50_000), (20, 500):
        x = rng.normal(size=(n, 3))
        counts = model.simulate(truth, n, n_replicates=n_sets, predictors=x, seed=1)
        model.fit_many(counts, predictors=x)  # compiles
        ours, fits = timed(functools.partial(model.fit_many, counts, predictors=x))
        script = """set.seed(1); start <- function(y) flexmix(y ~ x, k = 3, model = FLXMRglm(family = "poisson"))@logLik
            seconds <- system.time(result <- apply(counts, 2, start))[["elapsed"]]; result <- c(seconds, result)"""
        try:
            theirs, *logliks = _in_r("flexmix", {"x": x, "counts": counts.T}, script)
        except AbsentError:
            print("flexmix is not installed, and is skipped.")
            return
        name = f"{n:,} counts on 3 predictors, K = 3" if n_sets == 1 else f"{n_sets} such data sets of {n} rows"
        yield f"| {name} | {ours:.2f} | flexmix | {theirs:.2f} | {np.mean(fits.loglik - logliks):,.2f} |"


def draw(measured):
    figure, panels = plt.subplots(1, len(measured), figsize=(12, 2.8), layout="constrained", sharex=True)
    for panel, (job, (_, results)) in zip(panels, measured.items(), strict=True):
        milliseconds = [1e3 * seconds for seconds, _ in results.values()]
        bars = panel.barh(
            [label.split()[0] for label in results], milliseconds, color=["C0", *["0.7"] * (len(results) - 1)], log=True
        )
        panel.bar_label(bars, [f"{ms:,.1f}" if ms < 100 else f"{ms:,.0f}" for ms in milliseconds], padding=2)
        panel.set(title=job, xlabel="milliseconds, one core", xlim=(0.05, 3e6))
        panel.invert_yaxis()
    figure.savefig(DOCS / "peers.png", dpi=90)


def coins_and_items():
    absent = set()
    measured = {job.name: measure(job, absent) for job in jobs()}
    lines = [
        "| job | EM iterations | library | ms | against fastem | its defaults stop this far from the maximum |",
        "|" + " --- |" * 6,
    ]
    for job, (iterations, results) in measured.items():
        for name, (seconds, distance) in results.items():
            first = [job, f"{iterations:,}"] if name == "fastem" else ["", ""]
            figures = [
                f"{1e3 * seconds:,.1f}",
                f"{seconds / results['fastem'][0]:,.1f}×",
                "" if distance is None or name == "fastem" else f"{distance:.0e}",
            ]
            lines.append(f"| {' | '.join([*first, name, *figures])} |")
    notes = ["The times leave compilation out."]
    if "StepMix" not in absent:
        ours, theirs = bootstrap_tests()
        notes.append(
            f"A replicate of the bootstrap test of 2 against 3 classes (500 × 8) took {1e3 * ours:.0f} ms with fastem's"
        )
        notes.append(
            f"full search and {1e3 * theirs:.0f} ms with StepMix's single start: {theirs / ours:.0f}× as long."
        )
    notes += [f"Skipped, as not installed: {', '.join(sorted(absent))}."] * bool(absent)
    draw(measured)
    return [*lines, "", SEARCH_HEADING, "", *search_table(absent), "", *notes]


def main():
    warnings.simplefilter("ignore")
    sections = {section.__name__: section for section in (coins_and_items, families)}
    machine = (
        f"Run on a {get_host_cpu_name()} processor, with Python {platform.python_version()} and NumPy {np.__version__}."
    )
    for name in sys.argv[1:] or sections:
        print(text := "\n".join([*sections[name](), machine]))
        before, marker, rest = (DOCS / "speed.md").read_text(encoding="utf-8").partition(f"<!-- {name} -->\n")
        (DOCS / "speed.md").write_text(
            f"{before}{marker}{text}\n{rest[rest.index('<!-- end -->') :]}", encoding="utf-8"
        )


if __name__ == "__main__":
    main()
