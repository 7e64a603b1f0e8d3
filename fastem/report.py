"""Tables that read well in a terminal and in a notebook."""

import html
import math
import numbers
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import cast

import numpy as np

type Entries = Sequence[object] | np.ndarray
type Table = Sequence[tuple[str, Entries]]  # each column's name and values

_PVALUES = ("pvalue", "p-value")  # names of columns


class Figure(str):
    """A number that is already written out, and is aligned as one."""


class Report(str):
    """Text that a prompt shows unquoted, and a notebook as HTML."""

    markup: str

    @classmethod
    def of(
        cls,
        heading: Sequence[str],
        columns: Mapping[str, Entries],
        notes: Sequence[str] = (),
        most_rows: int | None = None,
    ) -> Report:
        """One table. Past `most_rows` it is cut, with a note."""
        n_rows = len(next(iter(columns.values())))
        if most_rows is not None and n_rows > most_rows:
            columns = {name: values[:most_rows] for name, values in columns.items()}
            notes = [f"{n_rows - most_rows:,} more rows are in `table`.", *notes]
        return cls.of_tables(heading, [list(columns.items())], notes)

    @classmethod
    def of_tables(cls, heading: Sequence[str], tables: Sequence[Table], notes: Sequence[str]) -> Report:
        texts, markups = [], []
        for table in tables:
            cells = [_cells(name, values) for name, values in table]
            aligned = [_align(column, left=_is_text(values)) for column, (_, values) in zip(cells, table, strict=True)]
            texts.append(["  ".join(row).rstrip() for row in zip(*aligned, strict=True)])
            markups.append(_html_table(cells))
        heading, notes = list(map(show, heading)), list(map(show, notes))
        report = cls("\n\n".join("\n".join(lines) for lines in (heading, *texts, notes) if lines))
        above, below = ("<br>".join(map(html.escape, lines)) for lines in (heading, notes))
        # The classes keep MathJax from reading a user's dollar signs as formulas.
        report.markup = (
            f'<div class="tex2jax_ignore mathjax_ignore"><p>{above}</p>{"".join(markups)}<p>{below}</p></div>'
        )
        return report

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return self.markup


class Summarised(ABC):
    """Shows as its summary."""

    @abstractmethod
    def summary(self) -> Report: ...

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary().markup


def show(value: object) -> str:
    if isinstance(value, str):
        return "".join(letter if letter.isprintable() or letter == "\u3000" else repr(letter)[1:-1] for letter in value)
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, int | np.integer):
        return f"{value:,}"
    return _show_real(cast(float, value))


def _show_real(value: float) -> str:
    if math.isnan(value):
        return "-"
    if abs(value) >= 1e15:
        return f"{value:.2e}"
    if abs(value) >= 100:
        return f"{value:,.2f}"
    if value == 0 or abs(value) >= 1e-4:
        return f"{value:.6f}"
    return f"{value:.2e}"


def show_pvalue(value: object) -> str:
    """No p-value is exactly 0, though it may be too small for a float."""
    return "<1e-300" if value == 0 else show(value)


def name_column(names: Sequence) -> np.ndarray:
    """Names as a column of a table: numbers if all are, or else text. None, for no name, is NaN or empty."""
    given = [name for name in names if name is not None]
    if all(isinstance(name, numbers.Real) for name in given):
        if len(given) == len(names):
            return np.array(names)
        if all(float(name) == name for name in given):
            return np.array(names, float)
    return np.array(["" if name is None else str(name) for name in names])


def as_text(names: Iterable) -> list[str]:
    """The names in a `name_column`, as text."""
    return [_name_as_text(name) for name in names]


def _name_as_text(name: str | float) -> str:
    if isinstance(name, str):
        return name
    return "" if math.isnan(name) else f"{name:.15g}"


def rounded(value: float, scale: float = 1.0) -> Figure:
    """To three decimals, or as many as give three digits of a small `scale`."""
    if not math.isfinite(value):
        return Figure("-" if math.isnan(value) else value)
    if abs(value) >= 1e7 or 0 < scale < 1e-4:
        return Figure(f"{value:.2e}")
    decimals = 2 - math.floor(math.log10(scale)) if 0 < scale < 0.1 else 3
    return Figure(f"{value:,.{decimals}f}")


def beside(spread: float, value: float) -> Figure:
    """To the decimals that give three digits of a `spread`, however far from 0 the value is."""
    if not (math.isfinite(value) and 1e-5 <= spread < 1e10):
        digits = math.log10(max(abs(value) / spread, 1)) if math.isfinite(value) else 0
        return Figure("-" if math.isnan(value) else f"{value:.{2 + int(digits)}e}")
    return Figure(f"{value:,.{max(2 - math.floor(math.log10(spread)), 0)}f}")


def shortened(name: object, most: int = 30) -> str:
    """Cut out the middle of a long name, since such names often differ only at their ends."""
    text = str(name)
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}"


def _cells(name: str, values: Entries) -> list[str]:
    """A column written out, with its name first."""
    write = show_pvalue if name in _PVALUES else show
    return [show(name), *map(write, values)]


def _is_text(values: Entries) -> bool:
    return all(isinstance(value, str) and not isinstance(value, Figure) for value in values)


def _html_table(columns: list[list[str]]) -> str:
    rows = []
    for i, row in enumerate(zip(*columns, strict=True)):
        tag = "th" if i == 0 else "td"
        cells = "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in row)
        rows.append(f"<tr>{cells}</tr>")
    return f"<table>{''.join(rows)}</table>"


def _width(text: str) -> int:
    """The columns that text takes in a terminal: two for a Chinese character, none for an accent."""
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text if not unicodedata.combining(c))


def _align(column: list[str], left: bool) -> list[str]:
    widths = [_width(cell) for cell in column]
    widest = max(widths)
    pads = [" " * (widest - width) for width in widths]
    return [cell + pad if left else pad + cell for cell, pad in zip(column, pads, strict=True)]
