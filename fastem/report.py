"""Tables that read well in a terminal and in a notebook."""

import html
import math
import numbers
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

Table = Sequence[tuple[str, Any]]  # each column's name and values
_PVALUES = ("pvalue", "p-value")  # names of columns


class Figure(str):
    """A number that is already written out, and is aligned as one."""


class Report(str):
    """Text that a prompt shows unquoted, and a notebook as HTML."""

    markup: str

    @classmethod
    def of(
        cls, heading: Sequence[str], columns: Mapping[str, Any], notes: Sequence[str] = (), most_rows: int | None = None
    ) -> "Report":
        """One table. Past `most_rows` it is cut, with a note."""
        n_rows = len(next(iter(columns.values())))
        if most_rows is not None and n_rows > most_rows:
            columns = {name: values[:most_rows] for name, values in columns.items()}
            notes = [f"{n_rows - most_rows:,} more rows are in `table`.", *notes]
        return cls.of_tables(heading, [list(columns.items())], notes)

    @classmethod
    def of_tables(cls, heading: Sequence[str], tables: Sequence[Table], notes: Sequence[str]) -> "Report":
        texts, markups = [], []
        for table in tables:
            cells = [[show(name), *map(show_pvalue if name in _PVALUES else show, values)] for name, values in table]
            is_text = [
                all(isinstance(value, str) and not isinstance(value, Figure) for value in values) for _, values in table
            ]
            aligned = [_align(column, left) for column, left in zip(cells, is_text, strict=True)]
            texts.append(["  ".join(row).rstrip() for row in zip(*aligned, strict=True)])
            rows = (
                "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in row)
                for i, row in enumerate(zip(*cells, strict=True))
                for tag in ["td" if i else "th"]
            )
            markups.append("<table>" + "".join(f"<tr>{row}</tr>" for row in rows) + "</table>")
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


class Summarised:
    """Shows as its summary."""

    def summary(self) -> Report:
        raise NotImplementedError

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary().markup


def show(value: Any) -> str:
    if isinstance(value, str):
        return "".join(letter if letter.isprintable() or letter == "\u3000" else repr(letter)[1:-1] for letter in value)
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, int | np.integer):
        return f"{value:,}"
    if math.isnan(value):
        return "-"
    if abs(value) >= 1e15:
        return f"{value:.2e}"
    return (
        f"{value:,.2f}" if abs(value) >= 100 else f"{value:.6f}" if value == 0 or abs(value) >= 1e-4 else f"{value:.2e}"
    )


def show_pvalue(value: Any) -> str:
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
    """Of a `name_column`."""
    return [name if isinstance(name, str) else "" if math.isnan(name) else f"{name:.15g}" for name in names]


def rounded(value: float, scale: float = 1.0) -> Figure:
    """To three decimals, or as many as give three digits of a small `scale`."""
    if not math.isfinite(value):
        return Figure("-" if math.isnan(value) else value)
    if abs(value) >= 1e7 or 0 < scale < 1e-4:
        return Figure(f"{value:.2e}")
    return Figure(f"{value:,.{3 if not 0 < scale < 0.1 else 2 - math.floor(math.log10(scale))}f}")


def shortened(name: Any, most: int = 30) -> str:
    """Long names often differ only at their ends."""
    text = str(name)
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}"


def _width(text: str) -> int:
    """The columns that text takes in a terminal: two for a Chinese character, none for an accent."""
    return sum(0 if unicodedata.combining(c) else 2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text)


def _align(column: list[str], left: bool) -> list[str]:
    widths = [_width(cell) for cell in column]
    widest = max(widths)
    pads = [" " * (widest - width) for width in widths]
    return [cell + pad if left else pad + cell for cell, pad in zip(column, pads, strict=True)]
