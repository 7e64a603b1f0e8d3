"""The number of tosses of each simulated row."""

from typing import Any

import numpy as np

from fastem.inputs.checks import check_counts, numeric, whole_number


class Totals:
    """One number, or one for each row, which replicates may share."""

    def __init__(self, tosses: Any, shape: tuple[int, ...]) -> None:
        self.each = None
        if not np.iterable(tosses):
            self.most = whole_number(tosses, "tosses")
            return
        each = numeric(tosses, "tosses")
        if each.shape not in (shape, shape[-1:]):
            raise ValueError(f"tosses must be one number or have shape {shape[-1:]}, not {each.shape}")
        self.most = check_counts(each.ravel(), "tosses")
        self.each = each.ravel().astype(np.int64)

    def of(self, rows: slice) -> Any:
        return (
            self.most if self.each is None else self.each[np.arange(rows.start, rows.stop) % len(self.each)]
        )
