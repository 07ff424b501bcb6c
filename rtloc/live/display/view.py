"""What the two displays show. The live loop adds to it, and they look when they like."""

from collections import deque
from dataclasses import asdict
from typing import Any

import numpy as np

from rtloc.grid import Floats
from rtloc.io.text import printable
from rtloc.live.listener import Stream
from rtloc.localization.estimates import Estimates

FLOOR_DB = -90.0
_LEVEL_BLOCKS = 10


def _plain(values: Floats, digits: int) -> list[Any]:
    return [value if value == value else None for value in values.astype(float).round(digits).tolist()]


class View:
    """The latest few blocks of a stream."""

    def __init__(self) -> None:
        self._recent: deque[tuple[Stream, Estimates, Floats]] = deque(maxlen=_LEVEL_BLOCKS)

    def add(self, listener: Stream, estimates: Estimates) -> None:
        """Take a listener's latest estimates."""
        self._recent.append((listener, estimates, listener.audio))

    def snapshot(self) -> dict[str, Any] | None:
        """The state now, fit for JSON; None before the first hop."""
        recent = list(self._recent)
        if not recent:
            return None
        listener, estimates, _ = recent[-1]
        now, source = estimates[-1], listener.source
        audio = np.nan_to_num(np.concatenate([audio for *_, audio in recent]).astype(float), posinf=0, neginf=0)
        levels = np.maximum(20 * np.log10(np.abs(audio).max(axis=0) + 1e-10), FLOOR_DB)
        return asdict(listener.health) | {
            "source": f"{printable(source.name)}, {source.sample_rate / 1000:g} kHz",
            "time": float(now.time[0]),
            "azimuth": _plain(now.azimuth, 1)[0],
            "confidence": _plain(now.confidence, 2)[0],
            "active": bool(now.active[0]),
            "talkers": _plain(now.talkers[0], 1),
            "condition": str(now.condition[0]),
            "trouble": listener.trouble(estimates),
            "posterior": _plain(now.posterior[0], 3),
            "levels": _plain(levels, 1),
            "notes": listener.notes(),
        }
