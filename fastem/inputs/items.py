"""A table whose columns are items, of any kinds and in any container."""

import numbers
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, NoReturn, TypeGuard

import numpy as np
lazy import narwhals

from fastem.inputs.checks import as_array, brief, is_missing, numeric
from fastem.inputs.frames import as_frame, matching
from fastem.inputs.levels import GAP_LIKE, is_marked, meaning_of, plain_value
from fastem.inputs.stack import BLOCK, Stack, is_ragged, length_of, shaped
from fastem.inputs.variation import Variation
from fastem.parallel.workers import spans

type SeriesByItem = list[list[narwhals.Series]]


class ItemTable(NamedTuple):
    """Its values are in an `array`, which may be masked, or else for each item in a series of each data set."""

    stack: Stack
    items: Sequence  # the columns' names, or their positions
    markers: list[tuple]  # what else marks a gap in each
    array: np.ndarray | None
    series: SeriesByItem
    are_absent: np.ndarray | None = None  # (rows, items): further gaps

    def select(self, places: Sequence[int]) -> ItemTable:
        if list(places) == list(range(len(self.items))):
            return self
        array, series = self.array, [self.series[j] for j in places] if self.series else []
        if array is not None:
            are_neighbours = (np.diff(places) == 1).all()
            array = array[:, places[0] : places[-1] + 1] if are_neighbours else array[:, places]
        return ItemTable(self.stack, [self.items[j] for j in places], [self.markers[j] for j in places], array, series)

    def numbers(self) -> np.ndarray:
        """(items, rows) of floats, with NaN for a gap."""
        columns = np.empty((len(self.items), self.stack.n_rows))
        if self.array is None:
            for j, own in enumerate(self.series):
                for series, first, stop in zip(own, self.stack.bounds, self.stack.bounds[1:], strict=False):
                    columns[j, first:stop] = self._as_numbers(j, series.to_numpy(), first)
        elif self.array.dtype.kind in "biuf":
            for rows in spans(self.stack.n_rows, max(BLOCK // 32 // len(columns), 64)):  # these stay in cache
                columns[:, rows] = numeric(self.array[rows], "responses").T
        else:
            for j, column in enumerate(self.array.T):
                columns[j] = self._as_numbers(j, np.array(column.tolist(), object), 0)
        for column, markers in zip(columns, self.markers, strict=True):
            if codes := [float(each) for each in map(meaning_of, markers) if not isinstance(each, str)]:
                column[np.isin(column, codes)] = np.nan
        if self.are_absent is not None:
            columns[self.are_absent.T] = np.nan
        return columns

    def _as_numbers(self, j: int, values: np.ndarray, first_row: int) -> np.ndarray:
        """A file's column of numbers is read as text if it has a marker such as "." in it."""
        if values.dtype.kind in "biuf":
            return values
        if values.dtype.kind in "mM":
            raise TypeError(
                f"column {brief(self.items[j])} holds dates or durations. Convert it to a unit, such as days"
            )
        floats = np.full(len(values), np.nan)
        for row, value in enumerate(values.tolist()):
            if not is_gap(value, self.markers[j]):
                floats[row] = self._as_number(j, value, first_row + row)
        return floats

    def _as_number(self, j: int, value: object, row: int) -> float:
        if not (isinstance(value, str) and GAP_LIKE.fullmatch(value.strip())):
            try:
                return float(value)  # type: ignore[arg-type]
            except TypeError, ValueError, OverflowError:
                pass
        raise ValueError(
            f"{self.at(j, value, row)}, which is no number. If it stands for a gap, say so with "
            f"missing={brief(value)}. If it is a category, call the column categorical in families="
        )

    def at(self, j: int, value: object, row: int) -> str:
        """A value and its place, for a message."""
        return f"column {brief(self.items[j])} has {brief(plain_value(value))} in {self.stack.row_name(row)}"

    def refuse(self, j: int, column: np.ndarray, is_bad: np.ndarray, rule: str) -> NoReturn:
        row = int(is_bad.argmax())
        raise ValueError(f"{self.at(j, column[row], row)}, but {rule}")


class OwnColumns(NamedTuple):
    """One family's `items` among all that were fitted, which the `variation` makes of the user's columns."""

    items: tuple
    variation: Variation
    missing: object  # the model's

    @classmethod
    def of(cls, items: Sequence, shape: Mapping[str, Sequence], missing: object) -> OwnColumns:
        return cls(tuple(items), Variation(*shape.get("varying", [tuple(shape.get("columns", items))])), missing)

    def shape(self) -> dict[str, tuple]:
        """Its part of a family's."""
        if self.variation.varying:
            return {"columns": self.columns, "varying": tuple(self.variation)}
        return {}

    @property
    def columns(self) -> tuple:
        """All families' items."""
        return self.variation.names

    @property
    def places(self) -> np.ndarray:
        place = {name: j for j, name in enumerate(self.columns)}
        return np.array([place[item] for item in self.items])

    @property
    def items_given(self) -> np.ndarray:
        """(items, 2): each one's column in the user's table, and its group."""
        return np.array(self.variation.items)[self.places]

    def varied(self, variation: Variation) -> OwnColumns:
        """The same columns of the user's table."""
        own = set(self.items_given[:, 0].tolist())
        items = [name for name, (j, _) in zip(variation.names, variation.items, strict=True) if j in own]
        return OwnColumns(tuple(items), variation, self.missing)

    def places_among(self, other: OwnColumns) -> np.ndarray:
        """For each item, the other's of the same column: that of the same group, if it has one."""
        theirs = other.items_given.tolist()
        of_column, of_copy = {j: i for i, (j, _) in enumerate(theirs)}, {(j, g): i for i, (j, g) in enumerate(theirs)}
        return np.array([of_copy.get((j, g), of_column[j]) for j, g in self.items_given.tolist()])

    def read(self, data: Mapping[str, object], many: bool) -> ItemTable:
        columns = self.variation.columns
        table = read_items(data["responses"], many, self.missing, columns)
        if len(table.items) != len(columns):
            raise ValueError(f"responses has {len(table.items)} columns, but there are {len(columns)} items")
        if not self.variation.varying:
            return table if len(self.items) == len(columns) else table.select(self.places.tolist())
        copies = table.select(self.items_given[:, 0].tolist())
        return copies._replace(are_absent=self.variation.are_absent(data, table.stack, self.places))


def read_items(data: object, many: bool, missing: object, wanted: tuple | None = None) -> ItemTable:
    """A frame gives only its `wanted` columns, in that order."""
    sets = data if many and isinstance(data, list | tuple) and len(data) else [data]
    frames = [frame for each in sets if (frame := as_frame(each)) is not None]
    if 0 < len(frames) < len(sets):
        raise TypeError("the data sets of responses must all be frames, whose columns are matched by name, or none")
    items: Sequence
    if frames and (sets is data or not many):
        stack, array = Stack(np.cumsum([0, *map(len, frames)]), many, "responses"), None
        items, series = _series_of(frames, wanted)
    else:
        stack, array = _array_of(data, many)
        items, series = range(array.shape[1]), []
    known_as = wanted if wanted and len(wanted) == len(items) else items
    return ItemTable(stack, items, by_item(check_missing(missing), known_as, "missing"), array, series)


def _series_of(frames: list[narwhals.DataFrame], wanted: tuple | None) -> tuple[list, SeriesByItem]:
    names = matching(list(frames[0].columns), wanted, "responses")
    if not names:
        raise ValueError("responses has no columns")
    chosen = [matching(list(frame.columns), names, "responses") for frame in frames]
    if len(set(map(len, chosen))) > 1:
        raise ValueError("the data sets of responses differ in their number of columns")
    pairs = list(zip(frames, chosen, strict=True))
    return names, [[frame.get_column(own[j]) for frame, own in pairs] for j in range(len(names))]


def _array_of(data: object, many: bool) -> tuple[Stack, np.ndarray]:
    if not (many and is_ragged(data)):
        return Stack.of_array(as_array(data, "responses"), "responses", 1, many)
    arrays = [shaped(as_array(each, "responses"), f"responses[{s}]", 1, False) for s, each in enumerate(data)]
    if len({array.shape[1] for array in arrays}) > 1:
        raise ValueError("the data sets of responses differ in their number of columns")
    mixed = len({array.dtype.kind in "biuf" for array in arrays}) > 1
    stack = Stack(np.cumsum([0, *map(len, arrays)]), many, "responses")
    return stack, np.ma.concatenate([array.astype(object) for array in arrays] if mixed else arrays)


def is_gap(value: object, missing: tuple) -> bool:
    return is_missing(value) or (isinstance(value, str) and not value.strip()) or is_marked(value, missing)


def is_list(value: object) -> TypeGuard[Collection]:
    return length_of(value) >= 0 and not isinstance(value, str | bytes | Mapping)


def check_missing(missing: object) -> tuple | dict[object, tuple]:
    """The markers of all columns, or of each."""
    if isinstance(missing, Mapping):
        return {plain_value(column): _markers(own) for column, own in missing.items()}
    return _markers(missing)


def _markers(missing: object) -> tuple:
    given = missing if is_list(missing) else [missing]
    markers = tuple(plain_value(each) for each in given if not is_missing(each))
    if not all(isinstance(marker, str | numbers.Real) for marker in markers):
        raise TypeError(f"missing must be a number, a string, a list of them or a dict by column, not {brief(missing)}")
    return markers


def by_item(setting: Sequence | Mapping | None, items: Sequence, name: str) -> list[tuple]:
    """Each item's part of a checked `categories` or `missing`, which is empty where it says nothing."""
    if isinstance(setting, dict):
        place = {str(plain_value(item)): j for j, item in enumerate(items)}  # a stored dict's keys are text
        if unknown := [column for column in setting if str(column) not in place]:
            raise ValueError(f"{name} names the column {brief(unknown[0])}, but the columns are {brief(list(items))}")
        given = {place[str(column)]: own for column, own in setting.items()}
        return [given.get(j, ()) for j in range(len(items))]
    if not setting or not isinstance(setting[0], tuple):
        return [tuple(setting or ())] * len(items)
    if len(setting) != len(items):
        raise ValueError(f"responses has {len(items)} columns, but there are categories for {len(setting)} items")
    return list(setting)
