"""The terminal's display: the half circle or the whole circle around the listener, seen from above."""

import math
import sys
import textwrap
from typing import Any

from rich.live import Live
from rich.text import Text

from rtloc.live.display.view import View
from rtloc.localization.summary import direction
from rtloc.sinks.sink import Sink, Update

# The radius in rows and in columns. A character is about twice as high as it is wide.
_HALF_CIRCLE = (11, 24)
_WHOLE_CIRCLE = (5.4, 13)
_HALF_CIRCLE_LABELS = {90: "left", 45: "+45°", 0: "ahead", -45: "-45°", -90: "right"}
_WHOLE_CIRCLE_LABELS = {90: "left", 0: "ahead", -90: "right", 180: "behind"}
_CENTRE_COLUMN = 32
_BAR_WIDTH = 20
_SCREEN_WIDTH = 80
COLOURS = ("cyan", "magenta", "yellow")


def _bar(share: float) -> str:
    filled = round(_BAR_WIDTH * min(max(share, 0), 1))
    return "█" * filled + "░" * (_BAR_WIDTH - filled)


def draw(state: dict[str, Any] | None) -> Text:
    """Draw a `View`'s snapshot. It fits 80 by 24 characters; advice on a fault adds up to two lines."""
    if state is None:
        return Text("Waiting for audio")
    cells: dict[tuple[int, int], tuple[str, str]] = {}
    is_circle = max(state["directions"]) > 90
    radius_rows, radius_columns = _WHOLE_CIRCLE if is_circle else _HALF_CIRCLE

    def put(azimuth: float, radius: float, letters: str, style: str) -> None:
        row = round(radius_rows * radius * math.cos(math.radians(azimuth)))
        column = round(-radius_columns * radius * math.sin(math.radians(azimuth))) - len(letters) // 2
        cells.update({(row, column + offset): (letter, style) for offset, letter in enumerate(letters)})

    for azimuth in state["directions"]:
        put(azimuth, 1, "·", "dim")
    for azimuth, word in (_WHOLE_CIRCLE_LABELS if is_circle else _HALF_CIRCLE_LABELS).items():
        put(azimuth, 1 + 4.8 / radius_columns if azimuth % 180 else 1.1, word, "dim")
    if state["azimuth"] is not None:
        letter, style = ("●", "bold green") if state["active"] else ("∘", "dim")
        for step in range(2, 19):
            put(state["azimuth"], step / 20, letter, style)
    for talker_index, azimuth in enumerate(state["talkers"]):
        if azimuth is not None:
            put(azimuth, 1, f"({talker_index + 1})", f"bold {COLOURS[talker_index]}")
    put(0, 0, "(^)", "bold")

    text = Text(f"{state['source']}\n", no_wrap=True, overflow="ellipsis")
    for row in range(max(cells)[0], min(cells)[0] - 1, -1):
        cursor = -_CENTRE_COLUMN
        for column in sorted(column for at, column in cells if at == row):
            text.append(" " * (column - cursor))
            text.append(*cells[row, column])
            cursor = column + 1
        text.append("\n")
    talker = direction(state["azimuth"]) if state["active"] else "nobody"
    text.append("".join(f"{note}\n" for note in state["notes"]) or "\n")
    text.append(f"talker      {talker}\nconfidence  {_bar(state['confidence'])} {state['confidence']:.2f}\n")
    for name, level in zip(state["level_names"], state["levels"], strict=True):
        text.append(f"{name:<12}{_bar(1 + level / 60)} {level:.0f} dBFS\n", "red" if level > -0.5 else "")
    text.append(
        f"load {state['load']:.0%}   dropped {state['dropped']:.2f} s   lost by the driver {state['lost']:.2f} s\n"
    )
    text.append(
        textwrap.fill(state["trouble"], _SCREEN_WIDTH) or "Ctrl-C stops", "bold red" if state["trouble"] else "dim"
    )
    return text


class DialSink(Sink):
    """Redraws the terminal from a `View`, every `interval` seconds."""

    name = "the display"

    def __init__(self, view: View, interval: float) -> None:
        self.interval = interval
        self._view = view
        self._screen = Live(draw(None), auto_refresh=False, redirect_stderr=sys.stderr.isatty())
        self._screen.start()

    def write(self, update: Update) -> None:
        self._screen.update(draw(self._view.snapshot()), refresh=True)

    def close(self) -> None:
        self._screen.stop()
