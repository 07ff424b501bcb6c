"""The memory that the side chain shares with the audio path, within one process or between two."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rtloc.aid.controls import CONTROLS
from rtloc.aid.filter_design import steering_layout
from rtloc.grid import CIRCLE_DIRECTIONS, DIRECTIONS, HOPS_PER_SECOND, Records
from rtloc.jit.compile import kernel, record
from rtloc.jit.fence import acquire, fence
from rtloc.localization.estimates import Estimates
from rtloc.localization.result import result_layout

HISTORY = 1024  # hops whose estimates and controls are kept. Hop n lies in row n modulo this
SLOTS = 64  # the same for their steering. Hop 0 is before any sound

_MAILBOX = record(
    hops=np.dtype((np.int64, (SLOTS,))),  # the hop in each slot
    directions=np.dtype((np.int64, (HISTORY,))),  # of each hop's estimates. The first yaw opens the whole circle
    kept=np.dtype((np.int64, (HISTORY,))),  # the hop in each row of the history
    latest=np.int64,
)


def layout(microphones: int) -> np.dtype[Any]:
    """Make the layout of an `Exchange`'s memory."""
    return record(
        slots=np.dtype((steering_layout(microphones), (SLOTS,))),
        mailbox=_MAILBOX,
        controls=CONTROLS,
        half_circle=np.dtype((result_layout(DIRECTIONS), (HISTORY,))),
        whole_circle=np.dtype((result_layout(CIRCLE_DIRECTIONS), (HISTORY,))),
        applied=np.dtype((CONTROLS, (HISTORY,))),
    )


@kernel
def _post(
    mailbox: Records, results: Records, applied: Records, hop: int, is_finite: bool, result: Records, controls: Records
) -> None:
    row = hop % HISTORY
    results[row], applied[row] = result[0], controls[0]
    results[row].time = hop / HOPS_PER_SECOND  # the engine does not count hops that were skipped
    mailbox[0].directions[row] = len(result[0].posterior)
    mailbox[0].kept[row] = hop
    mailbox[0].hops[hop % SLOTS] = hop if is_finite else -1
    fence()
    mailbox[0].latest = hop


class Exchange:
    """The side chain writes everything except `controls`.

    It writes a hop's number last, behind a memory fence, so no lock is needed.
    """

    def __init__(self, sample_rate: int, microphones: int = 2, buffer: Any = None) -> None:
        self.sample_rate = sample_rate
        self.microphones = microphones
        memory = np.zeros(1, layout(microphones)) if buffer is None else np.frombuffer(buffer, layout(microphones), 1)
        self.mailbox = memory["mailbox"]
        self.controls = memory["controls"]
        self.slots = memory["slots"][0]
        self.applied = memory["applied"][0]
        """The controls that each hop ran with."""
        self._directions, self._kept = self.mailbox["directions"][0], self.mailbox["kept"][0]
        self._results = {DIRECTIONS: memory["half_circle"][0], CIRCLE_DIRECTIONS: memory["whole_circle"][0]}
        self.latest = self.mailbox["latest"]
        acquire(self.latest)  # so that no reader has to wait for this kernel to load

    def post(self, hop: int, is_finite: bool, result: Records, controls: Records) -> None:
        """Keep a hop's `result` and `controls`, and then publish it. Its slot is skipped unless it `is_finite`."""
        results = self._results[result.dtype["posterior"].shape[0]]
        _post(self.mailbox, results, self.applied, hop, is_finite, result, controls)

    def hops_after(self, done: int) -> tuple[NDArray[np.int64], int]:
        """Return the numbers of the hops after `done` that are kept and were not skipped, and the latest number.

        They all have one grid of directions: where that changes, the later hops are left for the next call.
        """
        latest = acquire(self.latest)
        hops = np.arange(max(done, latest - HISTORY + HOPS_PER_SECOND), latest) + 1
        hops = hops[self._kept[hops % HISTORY] == hops]
        changes = np.flatnonzero(np.diff(self._directions[hops % HISTORY]))
        return (hops[: changes[0] + 1], int(hops[changes[0]])) if len(changes) else (hops, latest)

    def estimates(self, hops: NDArray[np.int64]) -> Estimates:
        """Copy the estimates of some hops that have one grid of directions."""
        directions = self._directions[(hops if len(hops) else self.latest)[0] % HISTORY]
        return Estimates(self._results[directions or DIRECTIONS][hops % HISTORY])
