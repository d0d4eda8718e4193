"""Markdown tables that also line up in a terminal."""

from collections.abc import Iterable, Sequence


def markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """The first column is aligned left and the others right."""
    lines = [header, *rows]
    first, *widths = (max(3, *map(len, column)) for column in zip(*lines, strict=True))
    lines.insert(1, ["-" * first, *("-" * (width - 1) + ":" for width in widths)])
    padded = (
        [name.ljust(first), *map(str.rjust, cells, widths, strict=True)] for name, *cells in lines
    )
    return "\n".join(f"| {' | '.join(cells)} |" for cells in padded)
