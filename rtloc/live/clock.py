"""Tying a stream's frames to the machine's clock, through stalls and audio that the driver lost."""

from rtloc.grid import HOPS_PER_SECOND

_DRIFT = 1e-3  # how much slower than the machine's a device's clock may run
_JITTER_SECONDS = 0.02  # a block may be this late without anything being lost
_PROOF_SECONDS = 0.3  # for which blocks must stay later than that to prove a loss
_STALL_SECONDS = 0.1  # so much lateness is certainly no jitter, and is judged sooner
_PROOF_AFTER_STALL_SECONDS = 0.06


class Clock:
    """Finds when the stream began from its earliest blocks, since a block can come late but never early.

    Drivers do not say how much they lost. After a stall, blocks either catch up, because they were buffered, or stay
    late by what is missing. Once they have stayed late for a moment, that much is counted as lost.
    """

    def __init__(self, sample_rate: int) -> None:
        self._rate = sample_rate
        self.lost = 0
        """Frames that never arrived."""
        self._origin = self._last = float("inf")
        self._late_since = self._first_lateness = self._least_lateness = float("inf")

    def place(self, end: int) -> tuple[int, float]:
        """Return the number of the source's frame `end` with the lost frames counted, and when it was captured."""
        return end + self.lost, self._origin + (end + self.lost) / self._rate

    def observe(self, end: int, arrival: float) -> bool:
        """Take a block that ends at the source's frame `end`.

        Returns False while it is unclear what a stall has lost.
        """
        lateness = arrival - (end + self.lost) / self._rate - self._origin
        if lateness < 0:
            self._origin = arrival - (end + self.lost) / self._rate
        else:
            self._origin += min(lateness, _DRIFT * min(arrival - self._last, 0.2))
        self._last = arrival

        if lateness < _JITTER_SECONDS:
            self._late_since = self._first_lateness = float("inf")
        elif abs(lateness - self._first_lateness) > 0.1 or lateness < self._first_lateness - _JITTER_SECONDS:
            self._late_since = arrival
            self._first_lateness = lateness
            self._least_lateness = lateness
        else:
            self._least_lateness = min(self._least_lateness, lateness)
            if arrival - self._late_since > (
                _PROOF_AFTER_STALL_SECONDS if lateness > _STALL_SECONDS else _PROOF_SECONDS
            ):
                self.lost += int(self._least_lateness * HOPS_PER_SECOND) * self._rate // HOPS_PER_SECOND
                self._late_since = self._first_lateness = float("inf")
                return True
        return lateness <= _STALL_SECONDS
