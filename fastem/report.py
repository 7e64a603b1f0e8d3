"""Tables that read well in a terminal and in a notebook."""

import html
import math
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np


class Report(str):
    """Text that a prompt shows unquoted, and a notebook as HTML."""

    markup: str

    @classmethod
    def of(cls, heading: Sequence[str], columns: Mapping[str, Any], notes: Sequence[str] = ()) -> "Report":
        cells = [[name, *map(show, values)] for name, values in columns.items()]
        is_text = [all(isinstance(value, str) for value in values) for values in columns.values()]
        aligned = [_align(column, left) for column, left in zip(cells, is_text, strict=True)]
        table = ["  ".join(row).rstrip() for row in zip(*aligned, strict=True)]
        report = cls("\n\n".join("\n".join(lines) for lines in (heading, table, notes) if lines))

        rows = (
            "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in row)
            for i, row in enumerate(zip(*cells, strict=True))
            for tag in ["td" if i else "th"]
        )
        above, below = ("<br>".join(map(html.escape, lines)) for lines in (heading, notes))
        body = "".join(f"<tr>{row}</tr>" for row in rows)
        # The classes keep MathJax from reading a user's dollar signs as formulas.
        report.markup = (
            f'<div class="tex2jax_ignore mathjax_ignore"><p>{above}</p><table>{body}</table><p>{below}</p></div>'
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


def _width(text: str) -> int:
    """The columns that text takes in a terminal: two for a Chinese character, none for an accent."""
    return sum(0 if unicodedata.combining(c) else 2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text)


def _align(column: list[str], left: bool) -> list[str]:
    widths = [_width(cell) for cell in column]
    widest = max(widths)
    pads = [" " * (widest - width) for width in widths]
    return [cell + pad if left else pad + cell for cell, pad in zip(column, pads, strict=True)]
