"""From the columns of a `LatentClass` to its families, and to the shape that data or parameters imply."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastem.families.categorical.categories import Categories, ItemValues, check_found
from fastem.families.categorical.completion import completed
from fastem.families.categorical.family import Categorical
from fastem.families.categorical.reader import item_reader
from fastem.families.categorical.responses import MOST_CATEGORIES
from fastem.families.categorical.stray import check_stray, stray_spellings
from fastem.families.gaussian.family import Gaussian, read_measurements, summaries_of
from fastem.families.gaussian.scales import ColumnSummary, Scale, refusal_of
from fastem.families.gaussian.values import MeasurementReader
from fastem.families.poisson.items import PoissonItems, count_reader, read_counts
from fastem.hints import CategoriesLike, FamiliesLike, MissingLike
from fastem.inputs.checks import NothingToFitError, brief, fits_in_memory, one_of
from fastem.inputs.chunks import Chunks
from fastem.inputs.columns import one_column
from fastem.inputs.items import ItemTable, OwnColumns, by_item, read_items
from fastem.inputs.lazy_sets import LazySets
from fastem.inputs.levels import in_order, plain_value
from fastem.inputs.stack import BLOCK
from fastem.inputs.strays import stray_measurements
from fastem.inputs.variation import Variation, as_listed
from fastem.mixture.abilities import Items
from fastem.mixture.rows.values import ValueReader, as_columns
from fastem.models.mixture import profiles_in
from fastem.parallel.workers import spans
from fastem.problem.options import Keywords
from fastem.problem.params import Shape

CATEGORICAL, GAUSSIAN, POISSON = "categorical", "gaussian", "poisson"
_ITEMS = {CATEGORICAL: "items", GAUSSIAN: "gaussian_items", POISSON: "poisson_items"}  # keys of a shape
_FAMILIES: dict[str, Callable[[Shape, object], Items]] = {
    CATEGORICAL: Categorical,
    GAUSSIAN: Gaussian,
    POISSON: PoissonItems,
}


def check_families(families: object) -> FamiliesLike | None:
    """None if all items are categorical."""
    if isinstance(families, Mapping):
        return {plain_value(key): one_of(own, f"families[{key!r}]", _ITEMS) for key, own in families.items()} or None
    if families is not None and not isinstance(families, str):
        raise TypeError(f"families must be one name or a dict by column, not {brief(families)}")
    return None if families in (None, CATEGORICAL) else one_of(families, "families", _ITEMS)


def families_of(shape: Shape, missing: object) -> list[Items]:
    return [family(shape, missing) for kind, family in _FAMILIES.items() if _ITEMS[kind] in shape]


def _shape_of(families: Sequence[Items]) -> Shape:
    return {key: value for family in families for key, value in family.shape().items()}


def _lacking(family: Items, reader: ValueReader, data: Keywords) -> str:
    """A refusal, if some group never has a varying item."""
    stack, is_seen = reader.stack, np.zeros(len(family.own.items), bool)
    weights = stack.weights(data.get("sample_weight"))
    for rows in spans(stack.n_rows, BLOCK // len(is_seen)):
        gaps = family.patterns(reader.values(as_columns(reader.read(rows).T, reader.dtype)).table())
        is_seen |= ~(gaps if weights is None else gaps[weights[rows] > 0]).all(axis=0)
        if is_seen.all():
            return ""
    item, group = family.own.items[int(is_seen.argmin())]
    return f"column {brief(item)} has nothing in it in group {brief(group)}, so it cannot be among the varying items"


class _ChunkSummary(NamedTuple):
    categories: Categories
    gaussians: list[ColumnSummary]


class ItemSettings(NamedTuple):
    """A model's, checked. `ties` is its `equal["probs"]`."""

    categories: CategoriesLike | None
    missing: MissingLike | None
    families: FamiliesLike | None
    ties: np.ndarray | None

    def _places(self, columns: Sequence) -> dict[str, Sequence[int]]:
        """Of each kind of item that there is, in the order of the families."""
        if not isinstance(self.families, Mapping):
            return {self.families or CATEGORICAL: range(len(columns))}
        kinds = [own or CATEGORICAL for own in by_item(self.families, columns, "families")]
        return {kind: [j for j, own in enumerate(kinds) if own == kind] for kind in _ITEMS if kind in kinds}

    def _names(self, columns: Sequence) -> dict[str, object]:
        """That part of a shape."""
        places = self._places(columns)
        if list(places) == [CATEGORICAL]:
            return {"items": columns}
        return {
            "columns": tuple(columns),
            **{_ITEMS[kind]: tuple(columns[j] for j in own) for kind, own in places.items()},
        }

    def _listed(self, items: Sequence) -> list[tuple]:
        """Each categorical item's categories, or nothing where the data are to tell."""
        return by_item(self.categories, items, "categories")

    def _tables(self, data: Keywords, many: bool) -> tuple[Sequence, dict[str, ItemTable]]:
        """The names of all columns, and those of each kind."""
        table = read_items(data["responses"], many, self.missing)
        return table.items, {kind: table.select(own) for kind, own in self._places(table.items).items()}

    def allow(self, shape: Shape) -> bool:
        """Not if they list other categories, columns or families."""
        if "varying" in shape:
            shape = _shape_of([own.varied(Variation(shape["varying"][0])) for own in families_of(shape, None)])
        try:
            pairs = zip(self._listed(shape.get("items", ())), shape.get("categories", ()), strict=True)
            names = {} if self.families is None else self._names(shape.get("columns") or shape["items"])
        except ValueError:
            return False
        return all(own in ((), theirs) for own, theirs in pairs) and all(shape.get(key) == names[key] for key in names)

    def read(self, data: Keywords, many: bool, n_threads: int | None) -> tuple[Shape, list[ValueReader]]:
        """The shape that data to be fitted imply, and a reader for each family."""
        columns, tables = self._tables(data, many)
        shape, readers, weights = self._names(columns), [], data.get("sample_weight")
        for kind, table in tables.items():
            if kind == CATEGORICAL:
                shape["categories"], reader = self._read_categories(ItemValues(table, weights, n_threads))
            elif kind == GAUSSIAN:
                shape["scales"], reader = _read_gaussians(table, table.stack.weights(weights))
            else:
                reader = _read_poissons(table)
            readers.append(reader)
        return shape, readers

    def read_by_group(
        self, shape: Shape, readers: list[ValueReader], data: Keywords
    ) -> tuple[Shape, list[ValueReader]]:
        """From what `read` gave, so that an item's copies share its categories."""
        stack, shared = readers[0].stack, families_of(shape, self.missing)
        groups = one_column(data["groups"], "groups", stack).labels()[1]
        variation = Variation.of(shared[0].own.columns, data["varying"], groups)
        fits_in_memory(16 * stack.n_rows * len(variation.items), "an item for each group")
        families = [family.varied(variation) for family in shared]
        copies = [family.read(data, stack.many) for family in families]
        for family, own, given in zip(families, copies, readers, strict=True):
            own.cautions, own.refusal = given.cautions, given.refusal or _lacking(family, own, data)
        return _shape_of(families), copies

    def _read_categories(self, values: ItemValues) -> tuple[Categories, ValueReader]:
        names = values.responses.names
        listed = self._listed(names)
        found = check_found(values.categories(listed), names)
        if not all(listed):
            check_stray(values, listed)
        categories = completed(found, listed, values.responses.declared, self.ties, names)
        reader = item_reader(values, categories)
        reader.cautions = stray_spellings(values, listed)
        return categories, reader

    def _summarise_chunk(self, data: Keywords, many: bool) -> _ChunkSummary | None:
        _, tables = self._tables(data, many)
        try:
            weights = next(iter(tables.values())).stack.weights(data["sample_weight"])
        except NothingToFitError:
            return None
        categories: Categories = ()
        if (items := tables.get(CATEGORICAL)) is not None:
            categories = ItemValues(items, data["sample_weight"]).categories(self._listed(items.items))
        gaussians = summaries_of(read_measurements(tables[GAUSSIAN]), weights) if GAUSSIAN in tables else []
        return _ChunkSummary(categories, gaussians)

    def shape_of_chunks(self, chunks: Chunks | LazySets, n_columns: int, many: bool) -> Shape:
        shape, places = self._names(range(n_columns)), self._places(range(n_columns))
        items = places.get(CATEGORICAL, ())
        listed, found = self._listed(items), []
        if not all(listed) or GAUSSIAN in places:
            found = [each for each in chunks.gather(self._summarise_chunk, many) if each is not None]
        if GAUSSIAN in places:
            summaries = [
                ColumnSummary.joined([each.gaussians[j] for each in found]) for j in range(len(places[GAUSSIAN]))
            ]
            if refusal := refusal_of(summaries, places[GAUSSIAN]):
                raise ValueError(refusal)
            shape["scales"] = [summary.scale for summary in summaries]
        if items:
            shape["categories"] = listed if all(listed) else self._merged([each.categories for each in found], items)
        return shape

    def _merged(self, found: list[Categories], items: Sequence) -> Categories:
        merged = tuple(in_order({value for each in found for value in each[j]}) for j in range(len(items)))
        check_found(merged, items)
        # Read once more, as one small table, for spellings that differ only between chunks.
        examples = np.array([[own[i % len(own)] for own in merged] for i in range(max(map(len, merged)))], object)
        listed, table = self._listed(items), read_items(examples, False, None)._replace(items=items)
        return completed(ItemValues(table).categories(listed), listed, {}, self.ties, items)

    def shape_for(self, values: Mapping[str, object], name: str, varying: object = (), groups: Sequence = ()) -> Shape:
        """That which parameters or expected counts imply. They have an item for each group where one is `varying`."""
        named = list(self.families.values()) if isinstance(self.families, Mapping) else [self.families]
        shape: dict[str, Any] = {}
        n_columns, sizes = 0, []
        if GAUSSIAN in named:
            means, variances = (profiles_in(values, key, name, "components, items") for key in ("means", "variances"))
            if means.shape != variances.shape:
                raise ValueError(f"{name} has means of shape {means.shape}, but variances of shape {variances.shape}")
            shape["scales"] = [Scale.of_classes(*column) for column in zip(means.T, variances.T, strict=True)]
            n_columns += means.shape[1]
        if POISSON in named:
            n_columns += profiles_in(values, "rates", name, "components, items").shape[1]
        if "probs" in values or not n_columns or CATEGORICAL in named:
            sizes = _numbers_of_categories(values, name)
        variation = self._variation(n_columns + len(sizes), name, varying, groups)
        shape |= self._names(variation.columns)
        listed = self._listed(shape.get("items", ()))
        if variation.varying:
            for key in shape.keys() & _ITEMS.values():
                given = OwnColumns.of(shape[key], {"columns": variation.columns}, None)
                own = given.varied(variation)
                shape[key] = own.items
                if key == "items":
                    listed = [listed[j] for j in own.places_among(given)]
            shape |= {"columns": variation.names, "varying": tuple(variation)}
        items = shape.get("items", ())
        if len(items) != len(sizes):
            raise ValueError(f"{name} has probs for {len(sizes)} items, but families leaves {len(items)} categorical")
        if sizes:
            shape["categories"] = [own or range(size) for own, size in zip(listed, sizes, strict=True)]
        return shape

    def _variation(self, n_items: int, name: str, varying: object, groups: Sequence) -> Variation:
        """That which makes this many items."""
        n_copies = max(len(groups), 1)
        n_given = n_items // n_copies if varying is True else n_items - (n_copies - 1) * len(as_listed(varying))
        if n_given < 1 or len((made := Variation.of(self._columns(n_given, name), varying, groups)).items) != n_items:
            raise ValueError(f"{name} has {n_items} items, but needs one for each group in place of a varying one")
        return made

    def _columns(self, n: int, name: str) -> Sequence:
        """Without data: those that `families` and `categories` name, and positions for any that are left."""
        settings = [each for each in (self.families, self.categories) if isinstance(each, Mapping)]
        named = list(dict.fromkeys(key for each in settings for key in each))
        if all(str(key).isdecimal() for key in named):
            return range(n)
        if len(named) > n or (len(named) < n and isinstance(self.categories, Mapping)):
            raise ValueError(f"{name} has {n} items, so categories and families must name them all, in order")
        return [*named, *range(len(named), n)]


def _read_gaussians(table: ItemTable, weights: np.ndarray | None) -> tuple[list[Scale], ValueReader]:
    columns = read_measurements(table)
    summaries = summaries_of(columns, weights)
    scales = [summary.scale for summary in summaries]
    reader = MeasurementReader(table.stack, columns, np.array(scales))
    reader.refusal = refusal_of(summaries, table.items)
    reader.cautions = [] if reader.refusal else stray_measurements(table, columns)
    return scales, reader


def _read_poissons(table: ItemTable) -> ValueReader:
    columns = read_counts(table)
    reader = count_reader(table.stack, columns)
    if (is_empty := np.isnan(columns).all(axis=1)).any():
        reader.refusal = f"column {brief(table.items[int(is_empty.argmax())])} has nothing in it"
    else:
        reader.cautions = stray_measurements(table, columns)
    return reader


def _numbers_of_categories(values: Mapping[str, object], name: str) -> list[int]:
    """Each item has 0, 1, ... up to its last that any class can have."""
    probs = profiles_in(values, "probs", name, "components, items, categories", "components, binary items")
    used = (probs != 0).any(axis=0) if probs.ndim > 2 else np.ones((probs.shape[1], 2), bool)
    if used.shape[1] > MOST_CATEGORIES:
        raise ValueError(f"{name}['probs'] has {used.shape[1]:,} categories; the limit is {MOST_CATEGORIES}")
    sizes = used.shape[1] - used[:, ::-1].argmax(axis=1)
    if sizes.max() < used.shape[1]:
        sizes[:] = used.shape[1]
    return sizes.tolist()
