"""Runs of an evolutionary search. A run keeps its best few maxima, and breeds starts from them until none gains."""

from typing import NamedTuple

import numpy as np

from fastem.parallel.workers import spans
from fastem.problem.starts import Parents
from fastem.search.annealing import anneal
from fastem.search.climber import CHILDREN, PROBES, Entry
from fastem.search.multistart import MultiStart
from fastem.solver.chart import chart_of

N_PARENTS, FULL_GENERATION = 4, 32
ROUND_DOUBLES = 1 << 22  # in the starts that are held at once

_MOST_GENERATIONS = 100
# Where all parents are this close in log-likelihood, a better one is easily overlooked. Each limit adds a generation.
_CROWDED = np.array([2, 0.5])
_PRIOR_WINS, _PRIOR_TRIES = 0.5, 32  # what each move is credited with before it has been tried


class Runs(NamedTuple):
    """The best distinct maxima of each run, best first. A run that has fewer repeats its best, with objective -inf."""

    sets: np.ndarray  # the data set of each run, sorted
    theta: np.ndarray  # (runs, N_PARENTS, size)
    objective: np.ndarray  # (runs, N_PARENTS)

    @classmethod
    def empty(cls, sets: np.ndarray, size: int) -> Runs:
        return cls(sets, np.zeros((len(sets), N_PARENTS, size)), np.full((len(sets), N_PARENTS), -np.inf))

    def admit(self, chosen: np.ndarray, theta: np.ndarray, objective: np.ndarray, resolution: np.ndarray) -> None:
        """Let these runs choose their parents anew, among those they have and (chosen, n) others."""
        theta = np.hstack([self.theta[chosen], theta])
        objective = np.hstack([self.objective[chosen], objective])
        rows = np.arange(len(chosen))[:, None]
        order = np.argsort(-objective, axis=1, kind="stable")
        ranked = objective[rows, order]
        # A start that was paused far behind is less exact, so it must differ more to count as another maximum.
        above, below = ranked[:, :-1], ranked[:, 1:]
        with np.errstate(invalid="ignore"):
            below[above - below <= resolution[self.sets[chosen], None] + 0.02 * (ranked[:, :1] - above)] = -np.inf
        kept = np.argsort(-ranked, axis=1, kind="stable")[:, :N_PARENTS]
        self.objective[chosen] = ranked[rows, kept]
        kept[np.isinf(self.objective[chosen])] = 0
        self.theta[chosen] = theta[rows, order[rows, kept]]


class Evolution:
    """Begins and breeds runs on the data sets of `starts`, with about `n_children` starts in a generation."""

    def __init__(self, starts: MultiStart, n_children: int, rng: np.random.Generator) -> None:
        self.starts, self.rng = starts, rng
        self._moves = starts.problem.starts.moves(starts.data)
        # Each move gives two options: as it is, and annealed.
        self._shares = np.ravel([(move.plain_share, move.annealed_share) for move in self._moves])
        self._n_children = round(n_children * self._shares.sum())
        self._tries, self._wins = np.zeros((2, len(self._shares)))
        self._least_power = np.full(starts.data.n_sets, np.nan)

    def begin(self, runs: Runs, chosen: np.ndarray) -> None:
        """Give these runs some fresh starts. Random ones are annealed if a good share of children are."""
        n = max(1, 2 * self._n_children // 5)
        annealed = self._shares[1::2].sum() > 0.25
        for own in self._groups(chosen):
            theta, are_random = self.starts.fresh(runs.sets[own], n, self.rng)
            self.enter(runs, own, theta, annealed=np.full(theta.shape[:2], annealed and are_random))

    def probe(self, runs: Runs, chosen: np.ndarray) -> None:
        """Run the model's probes from these runs' best fits, for as long as they gain."""
        starts, probing = self.starts, self.starts.problem.probing
        for _ in range(_MOST_GENERATIONS):
            chosen = chosen[np.isfinite(runs.objective[chosen, 0])]
            if probing is None or not len(chosen):
                return
            probes = probing.probes(starts.data, runs.sets[chosen], runs.theta[chosen, 0], self.rng, starts.workers)
            chosen = chosen[self.enter(runs, chosen, *probes, entry=PROBES).any(axis=1)]

    def breed(self, runs: Runs, chosen: np.ndarray, patience: int, known: np.ndarray | None = None) -> None:
        """Breed these runs, each until `patience` generations in a row have gained nothing, or it is at its `known`."""
        n_idle = np.zeros(len(runs.sets), int)
        chosen = chosen[np.isfinite(runs.objective[chosen, 0])]
        for _ in range(_MOST_GENERATIONS):
            chosen = chosen[n_idle[chosen] < patience + self.crowding(runs, chosen)]
            if known is not None:
                distance = abs(runs.objective[chosen, 0] - known[chosen])
                chosen = chosen[distance > self.starts.resolution[runs.sets[chosen]]]
            if not len(chosen):
                return
            gained = np.concatenate([self._generation(runs, own, n_idle[own] > 0) for own in self._groups(chosen)])
            n_idle[chosen] = np.where(gained, 0, n_idle[chosen] + 1)

    def crowding(self, runs: Runs, chosen: np.ndarray) -> np.ndarray:
        """How close each run's parents are, from 0 to 2. Small generations, as of many data sets, ignore it."""
        if 2 * self._n_children < FULL_GENERATION:
            return np.zeros(len(chosen), int)
        spread = (runs.objective[chosen, 0] - runs.objective[chosen, -1]) / self.starts.unit[runs.sets[chosen]]
        return (spread[:, None] < _CROWDED).sum(axis=1)

    def enter(
        self,
        runs: Runs,
        chosen: np.ndarray,
        theta: np.ndarray,
        wanted: np.ndarray | None = None,
        annealed: np.ndarray | None = None,
        entry: Entry = CHILDREN,
    ) -> np.ndarray:
        """Race the starts theta[i] in run chosen[i], which keeps the best. Returns which of them gained on it."""
        starts, sets, before = self.starts, runs.sets[chosen], runs.objective[chosen, 0]
        wanted = starts.within_limit(sets, np.ones(theta.shape[:2], bool) if wanted is None else wanted)
        if annealed is not None and (annealed := wanted & annealed).any():
            chart, owners = chart_of(starts.problem.space, starts.data), sets.repeat(annealed.sum(axis=1))
            powers, units = self._least_powers(owners), starts.unit[owners]
            theta[annealed] = anneal(chart, theta[annealed], owners, powers, units, self.rng, starts.workers)
        objective = starts.climb(sets, theta, wanted, before, entry)
        runs.admit(chosen, theta, objective, starts.resolution)
        return objective > (before + starts.resolution[sets])[:, None]

    def _generation(self, runs: Runs, chosen: np.ndarray, is_stuck: np.ndarray) -> np.ndarray:
        """Returns which runs gained."""
        starts, options = self.starts, self._draw_options(is_stuck)
        parents = Parents(starts.data, runs.sets[chosen], runs.theta[chosen], self.rng, starts.workers)
        children = np.empty((*options.shape, runs.theta.shape[2]))
        for number, move in enumerate(self._moves):
            own_runs, places = np.nonzero(options // 2 == number)
            if len(own_runs):
                children[own_runs, places] = move.make(parents, own_runs)
        gained = self.enter(runs, chosen, starts.problem.space.normalise(children), annealed=options % 2 == 1)
        credit = gained / np.maximum(gained.sum(axis=1, keepdims=True), 1)
        np.add.at(self._tries, options, 1)
        np.add.at(self._wins, options, credit)
        return credit.sum(axis=1) > 0

    def _draw_options(self, is_stuck: np.ndarray) -> np.ndarray:
        """Each child's option, by its share and how often it has gained. A stuck run goes by the shares alone."""
        success = (self._wins + _PRIOR_WINS) / (self._tries + _PRIOR_TRIES)
        limits = np.cumsum(self._shares * np.where(is_stuck[:, None], 1, success), axis=1)
        evenly = (np.arange(self._n_children) + self.rng.random((len(is_stuck), 1))) / self._n_children * limits[:, -1:]
        return (evenly[:, :, None] >= limits[:, None, :-1]).sum(axis=2)

    def _groups(self, chosen: np.ndarray) -> list[np.ndarray]:
        most = ROUND_DOUBLES // (self._n_children * self.starts.problem.space.size)
        return [chosen[part] for part in spans(len(chosen), most) if len(chosen)]

    def _least_powers(self, sets: np.ndarray) -> np.ndarray:
        starts, probing = self.starts, self.starts.problem.probing
        if probing is None:
            return np.ones(len(sets))
        if len(new := np.unique(sets[np.isnan(self._least_power[sets])])):
            best = starts.best.theta[new]
            self._least_power[new] = probing.least_power(starts.data, new, best, starts.workers)
        return self._least_power[sets]
