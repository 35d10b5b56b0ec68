"""A frame fitted to a terminal's window, with the escape codes that redraw it in place."""

import re

from wcwidth import wcwidth

ENTER = "\x1b[?1049h\x1b[?25l"  # the alternate screen, with no cursor
LEAVE = "\x1b[?25h\x1b[?1049l"
_PIECES = re.compile(r"\x1b\[[0-9;]*m|.")


def frame(top: list[str], body: list[str], width: int, height: int) -> str:
    """Each line overwrites the old one and clears its rest. Clearing the screen first is what flickers."""
    room = max(1, height - len(top))
    if len(body) > room:
        rule = next((n for n in range(len(body) - 1, 0, -1) if body[n].startswith("-----")), len(body))
        totals = body[rule:] if len(body) - rule < room // 2 else []
        shown = room - len(totals) - 1
        body = [*body[:shown], f"… {len(body) - shown - len(totals)} more lines", *totals]
    lines = (top + body)[:height]
    return "\x1b[H" + "\n".join(_clip(line, width) + "\x1b[K" for line in lines) + "\x1b[J"


def _clip(line: str, width: int) -> str:
    """The last column stays empty: clearing from there would erase what is in it."""
    kept, used = [], 0
    for piece in _PIECES.findall(line):
        used += max(0, wcwidth(piece)) if len(piece) == 1 else 0
        if used < width or len(piece) > 1:
            kept.append(piece)
    return "".join(kept)
