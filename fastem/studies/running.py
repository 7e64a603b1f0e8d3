"""Getting all of a study's blocks: from its stores, or by computing and then storing them."""

import os
from collections.abc import Callable, Mapping

import numpy as np

from fastem.inference.intervals import INTERVAL_METHODS
from fastem.inputs.checks import brief, fits_in_memory, one_of, whole_number
from fastem.parallel.tasks import run_tasks
from fastem.parallel.workers import Workers
from fastem.problem.options import Keywords, Options, new_workers
from fastem.studies.blocks import Analysis, Block, analyse, options_for
from fastem.studies.cells import OVERRIDABLE, Cell, cells_of, name_digest
from fastem.studies.checkpoint import Checkpoint, open_stores
from fastem.studies.recheck import check_methods, has_same_data
from fastem.studies.table import Finished

_RUNNING = ("executor", "n_threads", "progress")

type Place = tuple[int, int]  # a cell, and a block of it


class Plan:
    """A study's cells, and what is done with their replicates. `given` has the other keywords of `study`."""

    def __init__(
        self,
        given: Keywords,
        n_replicates: object,
        seed: object,
        conditions: object = None,
        methods: Mapping[str, Callable] | None = None,
        interval: object = "wald",
    ) -> None:
        fitting = {name: value for name, value in given.items() if name not in (*OVERRIDABLE, *_RUNNING)}
        _check_methods(methods, fitting)
        self._given, self._has_seed, self._options = given, seed is not None, Options.of({**fitting, "seed": seed})
        self.n_replicates, self.factors = whole_number(n_replicates, "n_replicates"), getattr(conditions, "factors", ())
        names = list(methods or [self._options.method_name])
        self.analysis = Analysis(names, methods, fitting, one_of(interval, "interval", INTERVAL_METHODS))
        self._by_condition = cells_of(given, conditions, self._options.seed, methods is not None)
        self.cells = [cell for own in self._by_condition for cell in own]
        self.stores: list[Checkpoint] = []  # one for each cell, or none
        n_parameters = sum(len(cell.truth.theta) if cell.truth else 1 for cell in self.cells)
        fits_in_memory(32 * self.n_replicates * n_parameters, "the study's estimates")

    def run(self, checkpoint: str | os.PathLike[str] | None, finished: Finished) -> None:
        """Fill `finished`, which may have the blocks of a run with fewer replicates."""
        settings = [_condition_settings(own, self.analysis, self.n_replicates) for own in self._by_condition]
        if checkpoint is not None:
            if not self._has_seed:
                raise ValueError("a study with a checkpoint needs a seed, or it could not resume")
            opened = open_stores(checkpoint, _shared_settings(self._options, self.analysis), settings)
            self.stores = [store for store, own in zip(opened, self._by_condition, strict=True) for _ in own]
            self.cells = [
                cell._replace(has_pieces=store.has_pieces) for cell, store in zip(self.cells, self.stores, strict=True)
            ]
        wanted = {
            (c, b): own for c, cell in enumerate(self.cells) for b, own in enumerate(cell.blocks(self.n_replicates))
        }
        with new_workers(self._given, self.n_replicates * len(self.cells)) as workers:
            earlier = self._stored(wanted, workers) if self.stores else dict(finished)
            for position, store in enumerate(dict.fromkeys(self.stores)):
                store.grow(position, self.factors)
            self._complete(wanted, earlier, workers, finished)

    def _compute(
        self, tasks: list[tuple[int, int, range]], workers: Workers, on_finish: Callable | None
    ) -> list[Block]:
        """Each task is a cell, a block and some of its replicates. Without `on_finish`, they show no progress."""

        def task(i: int) -> tuple:
            c, block, replicates = tasks[i]
            return self.cells[c], block, replicates, self.analysis

        counted, kinds = [len(own) if on_finish else 0 for *_, own in tasks], [c for c, *_ in tasks]
        # Users' functions need not be thread-safe, so they run one at a time. The fits within them still use threads.
        has_functions = bool(self.analysis.methods) or any(cell.generate for cell in self.cells)
        return run_tasks(analyse, task, counted, workers, on_finish, serially=has_functions, kinds=kinds)

    def _stored(self, wanted: dict[Place, range], workers: Workers) -> Finished:
        """Users' functions may have changed since, so the first replicates of each store are checked."""
        cells, stores, analysis = self.cells, self.stores, self.analysis
        loaded = {(c, block): stores[c].load(cells[c].key, block, analysis.names) for c, block in wanted}
        stored = {place: block for place, block in loaded.items() if block is not None}
        firsts: dict[Checkpoint, Place] = {}
        for c, block in stored:
            if analysis.methods or cells[c].generate:
                firsts.setdefault(stores[c], (c, block))
        repeatable = []
        for c, block in firsts.values():
            piece = cells[c].pieces(stored[c, block].replicates)[0]
            if has_same_data(stores[c], stored[c, block], cells[c], block, piece):
                repeatable.append((c, block, piece))
        if analysis.methods and repeatable:
            c, block, piece = repeatable[0]
            check_methods(
                stores[c], stored[c, block].up_to(piece.stop), lambda: self._compute(repeatable[:1], workers, None)[0]
            )
        return stored

    def _complete(self, wanted: dict[Place, range], earlier: Finished, workers: Workers, finished: Finished) -> None:
        """A piece that was cut short is analysed again, so that each batch is as in a fresh run."""
        tasks = []
        for (c, block), replicates in wanted.items():
            first = replicates.start
            if (own := earlier.get((c, block))) is not None and own.replicates == replicates:
                first = replicates.stop
            elif own is not None and (self.analysis.methods or self.cells[c].generate):
                first = self.cells[c].pieces(range(first, min(replicates.stop, own.replicates.stop) + 1))[-1].start
            if own is not None and first > replicates.start:
                finished[c, block] = own.up_to(first)
            else:
                finished.pop((c, block), None)
            if first < replicates.stop:
                tasks.append((c, block, range(first, replicates.stop)))
            workers.skip(first - replicates.start)
        # The cells advance together, so that the pace so far predicts the time that is left.
        tasks.sort(key=lambda task: (task[2].start, task[0]))

        def finish(i: int, content: Block) -> None:
            c, block, replicates = tasks[i]
            if (c, block) in finished:
                content = Block.join([finished[c, block], content])
            is_new = (c, block) not in earlier or earlier[c, block].replicates.stop < replicates.stop
            if self.stores and is_new:
                self.stores[c].save(self.cells[c].key, block, content)
            finished[c, block] = content

        self._compute(tasks, workers, finish)


def _check_methods(methods: object, keywords: Mapping[str, object]) -> None:
    if methods is None:
        return
    if (
        not isinstance(methods, Mapping)
        or not methods
        or not all(isinstance(name, str) and callable(f) for name, f in methods.items())
    ):
        raise TypeError(f"methods must be a dict of named functions, not {brief(methods)}")
    if unused := sorted(keywords):
        raise TypeError(f"methods replaces the fit, so {unused[0]} would have no effect. Pass it inside the functions")


def _shared_settings(options: Options, analysis: Analysis) -> dict[str, object]:
    """What shapes the results in every condition, in plain JSON types."""
    seed = np.random.SeedSequence(options.seed) if isinstance(options.seed, int) else options.seed
    settings: dict[str, object] = {
        "seed": [np.asarray(seed.entropy).tolist(), *seed.spawn_key],
        "methods": analysis.names if analysis.methods else None,
        "method": options.method_name,
        "tol": options.tol,
        "max_iter": options.max_iter,
        "n_starts": options.n_starts,
    }
    if analysis.interval != "wald":
        settings["interval"] = analysis.interval
    return settings


def _condition_settings(cells: list[Cell], analysis: Analysis, n_replicates: int) -> dict[str, object]:
    """What shapes the results in one condition. Its cells differ only in n."""
    first = cells[0]
    start = options_for(first, analysis, 1).start
    tosses = first.design.get("tosses")
    settings: dict[str, object] = {}
    if first.condition is not None:
        settings["condition"] = first.condition
    settings["model"] = None if first.model is None else {"name": type(first.model).__name__, **first.model._settings()}
    settings["truth"] = None if first.truth is None else first.truth.theta.tolist()
    settings["n"] = [cell.key for cell in cells]
    settings["n_replicates"] = n_replicates
    settings["tosses"] = None if tosses is None else np.asarray(tosses).astype(np.int64).tolist()
    settings |= {name: _digest(value) for name, value in first.design.items() if name != "tosses"}
    if first.generate is not None:
        settings["generate"] = True
    settings["block_sizes"] = [cell.block_size for cell in cells]
    settings["init"] = None if start is None else start.tolist()
    return settings


def _digest(values: object) -> str:
    columns = values.values() if isinstance(values, Mapping) else [values]
    return name_digest([np.asarray(column).tolist() for column in columns])
