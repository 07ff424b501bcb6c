"""Mapping a stream's frames to the machine's clock, even after stalls and after the driver has lost audio."""

from rtloc.grid import HOPS_PER_SECOND

_DRIFT = 1e-3  # a device's clock may run slower than the machine's clock by this fraction
_JITTER_SECONDS = 0.02  # a block may be this late without anything being lost
_PROOF_SECONDS = 0.3  # blocks that stay later than that for this long prove that audio was lost
_STALL_SECONDS = 0.1  # a block this late shows a stall and not jitter, so a shorter proof is enough
_PROOF_AFTER_STALL_SECONDS = 0.06


class Clock:
    """Finds when the stream began from its earliest blocks, since a block can come late but never early.

    Drivers do not say how much audio they lost. After a stall, blocks either catch up, because they were buffered, or
    stay late by the length of the missing audio. Once they have stayed late for a moment, that length counts as lost.
    """

    def __init__(self, sample_rate: int) -> None:
        self._rate = sample_rate
        self.lost = 0
        """Frames that never arrived."""
        self._origin = float("inf")  # when frame 0 was captured
        self._last_arrival = float("inf")
        self._late_since = self._first_lateness = self._least_lateness = float("inf")

    def place(self, end: int) -> tuple[int, float]:
        """Return the position of the source's frame `end`, counting lost frames too, and when it was captured."""
        return end + self.lost, self._origin + (end + self.lost) / self._rate

    def observe(self, end: int, arrival: float) -> bool:
        """Update the clock with the arrival time of a block that ends at the source's frame `end`.

        Returns False after a stall, for as long as it is unclear whether audio was lost.
        """
        lateness = arrival - (end + self.lost) / self._rate - self._origin
        if lateness < 0:
            self._origin = arrival - (end + self.lost) / self._rate
        else:
            self._origin += min(lateness, _DRIFT * min(arrival - self._last_arrival, 0.2))
        self._last_arrival = arrival

        if lateness < _JITTER_SECONDS:
            self._late_since = self._first_lateness = float("inf")
        elif abs(lateness - self._first_lateness) > 0.1 or lateness < self._first_lateness - _JITTER_SECONDS:
            self._late_since = arrival
            self._first_lateness = lateness
            self._least_lateness = lateness
        else:
            self._least_lateness = min(self._least_lateness, lateness)
            proof_seconds = _PROOF_AFTER_STALL_SECONDS if lateness > _STALL_SECONDS else _PROOF_SECONDS
            if arrival - self._late_since > proof_seconds:
                self.lost += int(self._least_lateness * HOPS_PER_SECOND) * self._rate // HOPS_PER_SECOND
                self._late_since = self._first_lateness = float("inf")
                return True
        return lateness <= _STALL_SECONDS
