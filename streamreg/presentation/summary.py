"""A titled table with facts and notes, which reads the same in a terminal and in a notebook."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from math import isnan
from unicodedata import combining, east_asian_width

from streamreg.errors import printable

_WIDTH = 88


@dataclass(frozen=True, repr=False)
class Summary:
    title: str
    facts: Sequence[tuple[str, str]] = ()
    #: The table, headings first. Each row starts with its label.
    table: Sequence[Sequence[str]] = ()
    notes: Sequence[str] = ()

    def as_text(self) -> str:
        half = (len(self.facts) + 1) // 2
        left, right = (_aligned(facts) for facts in (self.facts[:half], self.facts[half:]))
        facts = [f"{a}      {b}".rstrip() for a, b in zip(left, [*right, ""], strict=False)]
        table = _aligned(self.table)
        if table:
            table.insert(1, "-" * _width(table[0]))
        notes = [textwrap.fill(printable(note), _WIDTH) for note in self.notes]
        parts = [[printable(self.title)], facts, [line.rstrip() for line in table], notes]
        return "\n\n".join("\n".join(lines) for lines in parts if lines)

    def as_html(self) -> str:
        def row(cells: Sequence[str], tag: str = "td") -> str:
            label, *rest = (escape(printable(cell)) for cell in cells)
            others = "".join(f'<{tag} style="text-align:right">{cell}</{tag}>' for cell in rest)
            return f'<tr><th style="text-align:left">{label}</th>{others}</tr>'

        parts = [f"<p><strong>{escape(printable(self.title))}</strong></p>"]
        if self.facts:
            parts.append(f"<table>{''.join(map(row, self.facts))}</table>")
        if self.table:
            head, body = row(self.table[0], "th"), "".join(map(row, self.table[1:]))
            parts.append(f"<table><thead>{head}</thead><tbody>{body}</tbody></table>")
        parts += [f"<p>{escape(printable(note))}</p>" for note in self.notes]
        # The classes keep a notebook from typesetting what stands between two dollar signs.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'

    __str__ = __repr__ = as_text
    _repr_html_ = as_html


def number(value: float, digits: int = 6) -> str:
    return "undefined" if isnan(value) else f"{value:.{digits}g}"


def probability(value: float) -> str:
    return "undefined" if isnan(value) else "<0.0001" if value < 1e-4 else f"{value:.4f}"


def _width(text: str) -> int:
    return sum(0 if combining(c) else 1 + (east_asian_width(c) in "WF") for c in text)


def _aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """Lines of equal width, with the first column to the left and the others to the right."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    lines = []
    for label, *rest in cells:
        padded = [" " * (w - _width(cell)) + cell for cell, w in zip(rest, widths[1:], strict=True)]
        lines.append("  ".join([label + " " * (widths[0] - _width(label)), *padded]))
    return lines
