"""Getting all of a study's blocks: from its stores, or by computing and then storing them."""

from collections.abc import Callable

from fastem.parallel.tasks import run_tasks
from fastem.parallel.workers import Workers
from fastem.studies.blocks import Analysis, Block, analyse
from fastem.studies.cells import Cell
from fastem.studies.checkpoint import Checkpoint
from fastem.studies.recheck import check_methods, has_same_data
from fastem.studies.table import Finished

Place = tuple[int, int]  # a cell, and a block of it


def run_blocks(
    cells: list[Cell], analysis: Analysis, stores: list[Checkpoint], workers: Workers, finished: Finished
) -> None:
    """Fill `finished`. There is a store for each cell, or none."""
    sizes = {
        (c, block): min(cell.block_size, analysis.n_replicates - first)
        for c, cell in enumerate(cells)
        for block, first in enumerate(range(0, analysis.n_replicates, cell.block_size))
    }
    has_functions = bool(analysis.methods) or any(cell.generate for cell in cells)

    def compute(places: list[Place], on_finish: Callable | None = None) -> list[Block]:
        def task(i: int) -> tuple:
            c, block = places[i]
            return cells[c], block, sizes[c, block], analysis

        counted = [sizes[each] if on_finish else 0 for each in places]  # a recheck does not move the progress bar
        # Users' functions need not be thread-safe, so they run one at a time. The fits within them still use threads.
        return run_tasks(
            analyse, task, counted, workers, on_finish, serially=has_functions, kinds=[c for c, _ in places]
        )

    if stores:
        loaded = {(c, block): stores[c].load(cells[c].key, block, analysis.names) for c, block in sizes}
        stored = {place: block for place, block in loaded.items() if block is not None}
        # Users' functions may have changed since they were stored, so each store's first block is checked.
        firsts: dict[Checkpoint, Place] = {}
        for c, block in stored:
            if analysis.methods or cells[c].generate:
                firsts.setdefault(stores[c], (c, block))
        repeatable = [
            (c, block)
            for c, block in sorted(firsts.values())
            if has_same_data(stores[c], stored[c, block], cells[c], block, sizes[c, block])
        ]
        if analysis.methods and repeatable:
            c, block = repeatable[0]
            check_methods(stores[c], stored[c, block], lambda: compute([(c, block)])[0])
        finished |= stored
        workers.skip(sum(sizes[place] for place in stored))
    # The cells advance together, so that the pace so far predicts the time that is left.
    pending = sorted(sizes.keys() - finished, key=lambda place: (place[1] * cells[place[0]].block_size, place))

    def finish(i: int, content: Block) -> None:
        c, block = pending[i]
        if stores:
            stores[c].save(cells[c].key, block, content)
        finished[c, block] = content

    compute(pending, finish)
