"""The time of day for time stamps."""

import time


class WallClock:
    """Seconds since 1970, as smooth as `time.perf_counter`.

    On Windows before Python 3.13, `time.time` moves in steps of 15.6 ms, and so is behind by up to that much.
    """

    def __init__(self) -> None:
        self._step = time.get_clock_info("time").resolution
        self._offset = -float("inf")

    def at(self, counter: float) -> float:
        """The time at which `time.perf_counter` read `counter`."""
        earliest = time.time() - time.perf_counter()
        self._offset = min(max(self._offset, earliest), earliest + self._step)
        return counter + self._offset
