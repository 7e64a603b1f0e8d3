"""One block of a study's replicates: drawn, analysed, and reduced to records of estimates."""

import functools
import inspect
import zlib
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from fastem.parallel.streams import substream
from fastem.parallel.workers import Workers
from fastem.problem.options import Options
from fastem.results.fit import Fits
from fastem.results.status import quiet
from fastem.search.hints import NO_HINTS
from fastem.search.solve import solve
from fastem.studies.cells import Cell, own_copy
from fastem.studies.records import Record, record_of


class Analysis(NamedTuple):
    """What is done with every replicate."""

    names: list[str]
    methods: Mapping[str, Callable] | None  # without them, the model is fitted with these `keywords`
    keywords: dict[str, object]
    interval: str  # the method of `confint` that coverage is about


class Block(NamedTuple):
    first: int  # replicate
    records: dict[str, Record]  # by method
    data_digest: int | None = None  # of its first batch, unless the replicates were drawn already compressed

    @property
    def replicates(self) -> range:
        return range(self.first, self.first + next(iter(self.records.values())).estimates.shape[1])

    def up_to(self, stop: int) -> Block:
        return self._replace(records={name: own.first(stop - self.first) for name, own in self.records.items()})

    @classmethod
    def join(cls, blocks: list[Block]) -> Block:
        """Of consecutive replicates."""
        records = {name: Record.join([own.records[name] for own in blocks]) for name in blocks[0].records}
        return blocks[0]._replace(records=records)


class MethodError(RuntimeError):
    """A study's method raised the exception that caused this. `partial` is the `Study` of the finished blocks."""

    partial: Any = None  # `Study` cannot be named here, as its module imports this one


def options_for(cell: Cell, analysis: Analysis, n_sets: int) -> Options:
    options = Options.of(analysis.keywords)._replace(trace=False, n_sets=n_sets)
    if cell.truth is None:
        return options
    return options.for_data(cell.truth.problem, analysis.keywords.get("init"), options.n_sets)


def analyse(cell: Cell, block: int, replicates: range, analysis: Analysis, workers: Workers) -> Block:
    """Some replicates of a block. Without a user's function, they are its first."""
    n = len(replicates)
    if analysis.methods is None and cell.replicator is not None and cell.truth is not None:
        data = cell.replicator.draw(cell.block_size, cell.rng(block))
        if n != data.n_sets:
            data = data.take(np.arange(n))
        options = options_for(cell, analysis, n)._replace(
            seed=substream(cell.seed, 1, *cell.key), n_threads=workers.n_threads
        )
        fits = Fits(solve(cell.truth.problem, data, options, block, NO_HINTS, workers))
        with quiet():
            return Block(replicates.start, {analysis.names[0]: record_of(fits, n, cell.truth, analysis.interval)})

    methods = analysis.methods or {analysis.names[0]: functools.partial(_fit_batch, cell, block, analysis.keywords)}
    records: dict[str, list[Record]] = {name: [] for name in methods}
    digest = None
    step, running = "generate", replicates  # what to name if anything fails
    try:
        for batch, running, size in cell.batches(block, replicates):
            if digest is None:
                digest = digest_of(batch)
            for name, method in methods.items():
                step = f"method {name!r}"
                with quiet():
                    record = record_of(method(own_copy(batch)), size, cell.truth, analysis.interval)
                records[name].append(record.first(len(running)))
                Record.join([records[name][0], records[name][-1]])  # raises now if the batches do not match
            step = "generate"
    except Exception as error:
        where = f"{cell.title}, replicates {running.start} to {running.stop - 1}"
        raise MethodError(f"{step} failed at {where}: {error!r}") from error
    return Block(replicates.start, {name: Record.join(each) for name, each in records.items()}, digest)


def _fit_batch(cell: Cell, block: int, keywords: dict[str, object], batch: object) -> Fits:
    model: Any = cell.model
    keywords = {**cell.design, **keywords, "seed": substream(cell.seed, 1, *cell.key, block), "progress": False}
    if isinstance(batch, Mapping):
        data_name = next(iter(inspect.signature(model.fit_many).parameters))
        if data_name in batch:  # the batch is a dict of keywords, and not itself the data
            return model.fit_many(**{**keywords, **batch})
    return model.fit_many(batch, **keywords)


def digest_of(batch: object) -> int:
    """A checksum of a batch's numeric arrays. They are rounded, as a generator's last bits may differ between CPUs."""
    if isinstance(batch, Mapping):
        parts = list(batch.values())
    elif isinstance(batch, list):
        parts = batch
    else:
        parts = [batch]
    digest = 0
    for part in parts:
        if isinstance(part, np.ndarray) and part.dtype.kind in "biuf" and part.size:
            sample = part.flat[:: part.size // 4096 + 1]
            digest = zlib.crc32(np.asarray(sample).astype(np.float32).round(2).tobytes(), digest)
    return digest
