"""The one column printer, which lays text out as Go's tabwriter does for kubectl and arena."""

from collections.abc import Sequence
from dataclasses import dataclass

from gputop.render.cells import Cell, Colored, safe


@dataclass(frozen=True)
class Style:
    color: bool = False
    headers: bool = True  # headers, totals and legends: all that is not a row
    live: bool = False  # redrawn in place on a terminal

    def paint(self, cell: Cell) -> str:
        if isinstance(cell, str):
            return safe(cell)
        if not isinstance(cell, Colored):
            return "".join(map(self.paint, cell))
        return (
            f"\x1b[{cell.color}m{safe(cell.text)}\x1b[0m"
            if self.color and cell.color and cell.text
            else safe(cell.text)
        )


def columns(header: Sequence[str], rows: Sequence[Sequence[Cell]], style: Style) -> list[str]:
    return aligned([header, *rows] if style.headers else rows, style)


def section(title: str, header: Sequence[str], rows: Sequence[Sequence[Cell]], style: Style) -> list[str]:
    """An indented table with its header underlined, as in arena's details; nothing if it has no rows."""
    if not rows:
        return []
    ruled = [header, ["-" * len(name) for name in header], *rows]
    return [f"{title}:", *(f"  {line}" for line in aligned(ruled, style))]


def aligned(rows: Sequence[Sequence[Cell]], style: Style) -> list[str]:
    """Every cell is left-aligned text, even one that looks like a number."""
    if not rows:
        return []
    import tabulate

    cells = [[style.paint(cell) for cell in row] for row in rows]
    # Measuring wide characters is most of tabulate's time, and few tables have any.
    tabulate.WIDE_CHARS_MODE = not all(cell.isascii() for row in cells for cell in row)
    text = tabulate.tabulate(cells, tablefmt="plain", disable_numparse=True, preserve_whitespace=True)
    return [line.rstrip() for line in text.split("\n")]
