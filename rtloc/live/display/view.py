"""The state that the dial and the web page show.

The live loop adds to it, and each display reads it at its own pace.
"""

from collections import deque
from dataclasses import asdict
from typing import Any

import numpy as np

from rtloc.grid import Floats
from rtloc.io.text import printable
from rtloc.live.stream import Stream
from rtloc.localization.estimates import Estimates
from rtloc.sinks.lines import json_object

FLOOR_DB = -90.0
_LEVEL_BLOCKS = 10  # the peak levels are measured over this many blocks


class View:
    """The latest few blocks of a stream."""

    def __init__(self) -> None:
        self._recent: deque[tuple[Stream, Estimates, Floats]] = deque(maxlen=_LEVEL_BLOCKS)

    def add(self, stream: Stream, estimates: Estimates) -> None:
        """Take a stream's latest estimates."""
        self._recent.append((stream, estimates, stream.audio))

    def snapshot(self) -> dict[str, Any] | None:
        """Return the present state as values that JSON can hold, or None before the first hop."""
        recent = list(self._recent)
        if not recent:
            return None
        stream, estimates, _ = recent[-1]
        now = estimates[-1]
        source = stream.source
        audio = np.nan_to_num(np.concatenate([audio for *_, audio in recent]).astype(float), posinf=0, neginf=0)
        levels = np.maximum(20 * np.log10(np.abs(audio).max(axis=0) + 1e-10), FLOOR_DB)
        level_names = ["left peak", "right peak"]
        if len(levels) > 2:
            level_names, levels = ["loudest", "weakest"], np.array([levels.max(), levels.min()])
        fields = json_object(now, "source", f"{printable(source.name)}, {source.sample_rate / 1000:g} kHz")
        return (
            asdict(stream.health)
            | fields
            | {
                "trouble": stream.trouble(estimates),
                "posterior": now.posterior[0].astype(float).round(3).tolist(),
                "directions": now.directions.tolist(),
                "level_names": level_names,
                "levels": levels.round(1).tolist(),
                "notes": stream.notes(),
            }
        )
