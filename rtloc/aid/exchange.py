"""The memory that the side chain shares with the audio path, within one process or between two."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rtloc.aid import filter_design, fir_filter
from rtloc.grid import HOPS_PER_SECOND
from rtloc.jit.compile import record
from rtloc.jit.fence import acquire
from rtloc.localization.estimates import Estimates
from rtloc.localization.result import RESULT

HISTORY = 1024  # hops


def layout(sample_rate: int) -> np.dtype[Any]:
    """Make the layout of an `Exchange`'s memory."""
    return record(
        mailbox=fir_filter.MAILBOX,
        controls=filter_design.CONTROLS,
        results=np.dtype((RESULT, (HISTORY,))),
        applied=np.dtype((filter_design.CONTROLS, (HISTORY,))),
        slots=(fir_filter.SLOTS, 2 * filter_design.delay_at(sample_rate) + 1, 4),
    )


class Exchange:
    """The side chain writes everything except `controls`.

    It writes a hop's number last, behind a memory fence, so no lock is needed.
    """

    def __init__(self, sample_rate: int, buffer: Any = None) -> None:
        self.sample_rate = sample_rate
        memory = np.zeros(1, layout(sample_rate)) if buffer is None else np.frombuffer(buffer, layout(sample_rate), 1)
        self.mailbox = memory["mailbox"]
        self.controls = memory["controls"]
        self.slots = memory["slots"][0]
        self.results, self.applied = memory["results"][0], memory["applied"][0]
        """Hop n's estimates, and the controls that it ran with, in row n modulo 1024."""
        self.latest = self.mailbox["latest"]
        acquire(self.latest)  # so that no reader has to wait for this kernel to load

    def hops_after(self, done: int) -> tuple[NDArray[np.int64], int]:
        """Return the numbers of the hops after `done` that are kept and were not skipped, and the latest number."""
        latest = acquire(self.latest)
        hops = np.arange(max(done, latest - HISTORY + HOPS_PER_SECOND), latest) + 1
        return hops[np.round(self.results["time"][hops % HISTORY] * HOPS_PER_SECOND) == hops], latest

    def estimates(self, hops: NDArray[np.int64]) -> Estimates:
        """A copy of some hops' estimates."""
        return Estimates(self.results[hops % HISTORY])
