"""The search of one large data set. Samples find the maxima, and the whole data only judge and refine them."""

import functools
from typing import NamedTuple

import numpy as np

from fastem.parallel.workers import Workers
from fastem.problem.data import Data
from fastem.problem.options import Options
from fastem.problem.problem import Problem
from fastem.problem.solution import Agreement
from fastem.search.evolution import Runs
from fastem.search.exploration import LEFT_BY_SCOUTS, Exploration, Scouting
from fastem.search.hints import Hints
from fastem.search.multistart import AGREEING, MultiStart


class Finalists(NamedTuple):
    theta: np.ndarray  # (n, size): a sample's best maximum, and those that trail it by no more than chance
    agreement: Agreement


class LargeExploration(Exploration):
    def search(self) -> Agreement:
        """A fit that stays far below its stakes gets a few small runs. With a spare component, more take minutes."""
        if self._stakes is not None and self.starts.limit is None:
            run, _ = self._enter_finalists(to_agreement=False)
            if self._is_hopeless:
                self._set_effort(AGREEING)
                agreement = self.run_until_agreed(run)
                if self._is_hopeless:
                    return agreement
                self._set_effort()
        return super().search()

    @property
    def _is_hopeless(self) -> bool:
        return bool(self._stakes - self.starts.best.loglik > LEFT_BY_SCOUTS * self.chance)

    def _enter_finalists(self, to_agreement: bool) -> tuple[Runs, Finalists]:
        finalists, only = self._search_a_sample(self.leads, to_agreement), self.starts.everyone
        run = Runs.empty(only, self.starts.problem.space.size)
        self.evolution.enter(run, only, finalists.theta[None])
        return run, finalists

    def scout(self) -> Scouting:
        """The answer is clear if a sample's is, and the whole data have no rare component besides."""
        starts, only = self.starts, self.starts.everyone
        run, finalists = self._enter_finalists(to_agreement=True)
        to_beat = run.objective[:, 0] + starts.resolution
        probing = starts.problem.probing if starts.is_at_maximum[0] else None
        if probing is not None and probing.may_lack_rare(starts.data, run.theta[0, 0], starts.workers):
            self.evolution.probe(run, only)
        is_clear = (starts.objective <= to_beat) & ~finalists.agreement.unsure & ~starts.has_collapsed
        if len(finalists.theta) > 1:  # the whole data may tell what the sample could not
            is_clear = self._are_right_size(is_clear & ~self._are_rivals(run.objective) & (probing is not None))
        return Scouting(finalists.agreement, is_clear, run.theta, run.objective)

    def begin(self, runs: Runs, chosen: np.ndarray) -> None:
        """Each run begins on a sample of its own."""
        for run in chosen:
            self.evolution.enter(runs, run[None], self._search_a_sample(None, to_agreement=False).theta[None])
        self.evolution.probe(runs, chosen)

    def _search_a_sample(self, leads: np.ndarray | None, to_agreement: bool) -> Finalists:
        starts = self.starts
        search = functools.partial(
            _search_sample,
            problem=starts.problem,
            options=starts.options._replace(trace=False),
            leads=leads,
            to_agreement=to_agreement,
            rng=np.random.default_rng(self.rng.integers(2**62)),
            workers=starts.workers if starts.data.is_at_hand else None,
        )
        assert starts.problem.sampling is not None
        return starts.problem.sampling.on_sample(starts.data, search, self.rng)


def _search_sample(
    sample: Data,
    n_rows: int,
    problem: Problem,
    options: Options,
    leads: np.ndarray | None,
    to_agreement: bool,
    rng: np.random.Generator,
    workers: Workers | None,
) -> Finalists:
    """Scouts, and if they leave doubt, runs until they agree or else just one."""
    starts = MultiStart(problem, sample, options, workers or Workers(), racing=True)
    starts.climber.unit = sample.n_obs / n_rows  # a sampled row stands for many
    exploration = Exploration(starts, Hints(leads), rng)
    scouting = exploration.scout()
    best, agreement = exploration.best_of(scouting, starts.everyone), scouting.agreement
    if starts.is_at_maximum[0] and not scouting.is_clear[0]:
        if to_agreement:
            agreement = exploration.run_until_agreed(best)
        else:
            exploration.evolution.breed(best, starts.everyone, patience=1)
    sampling_error = 2 * starts.unit * np.sqrt(n_rows)
    is_close = best.objective[0] >= best.objective[0, 0] - exploration.chance - sampling_error
    return Finalists(best.theta[0, is_close], agreement)
