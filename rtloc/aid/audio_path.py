"""The half of the aid that the sound goes through: filters, the researcher's function, and the limiter."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from rtloc.aid import fir_filter
from rtloc.aid.exchange import HISTORY, Exchange
from rtloc.dsp import limiter
from rtloc.errors import RtlocError
from rtloc.grid import Floats
from rtloc.jit.compile import new_state
from rtloc.jit.simd import WIDTH
from rtloc.localization.estimates import Estimates

type Function = Callable[[Floats, Estimates], ArrayLike]
"""Takes a filtered block (frames, 2) and the estimates of the hop whose filters are in use.

Returns a block of the same shape.
"""


class AudioPath:
    """Applies the filters that it finds in an `Exchange`. It never waits for them."""

    def __init__(self, exchange: Exchange, ceiling_dbfs: float, function: Function | None) -> None:
        self._exchange = exchange
        self.function = None
        self.ceiling_dbfs = ceiling_dbfs
        taps = exchange.slots.shape[1]
        self._filters = np.zeros((2, taps, 4), np.float32)
        self._history = np.zeros((2, taps + fir_filter.RUN + WIDTH), np.float32)
        self.state = new_state(fir_filter.STATE)
        self._limiter = new_state(limiter.STATE)
        self.reset()
        self.process(*np.zeros((2, 1, 2), np.float32))  # so that no block has to wait for a kernel to load
        self.function = function
        self.reset()

    def reset(self) -> None:
        """Forget all input. The output fades in again."""
        self.state[:] = new_state(fir_filter.STATE, rate=self._exchange.sample_rate, **fir_filter.FRESH)
        self._limiter[:] = limiter.start(self._exchange.sample_rate, self.ceiling_dbfs)
        self._filters[:] = self._history[:] = 0

    @property
    def limiting_db(self) -> float:
        """By how many dB the limiter lowers the sound at this moment."""
        return 20 * math.log10(1 / self._limiter["gain"][0])

    @property
    def limited_seconds(self) -> float:
        """For how long the limiter has lowered the sound so far."""
        return int(self._limiter["limited_frames"][0]) / self._exchange.sample_rate

    def limiting_report(self) -> str | None:
        """Say how much the limiter has lowered the sound so far. Return None if it was always less than 0.1 dB."""
        most_db = 20 * math.log10(1 / self._limiter["lowest_gain"][0])
        if most_db < 0.1:
            return None
        return (
            f"the limiter lowered {self.limited_seconds:.2f} s of the sound, by up to {most_db:.1f} dB, to keep it "
            f"under the ceiling of {self.ceiling_dbfs:g} dBFS"
        )

    def process(self, block: Floats, out: Floats) -> None:
        """Filter and limit `block` into `out`. Both are (frames, 2), contiguous and float32."""
        exchange = self._exchange
        fir_filter.filter_block(self.state, exchange.mailbox, exchange.slots, self._filters, self._history, block, out)
        limiter.limit(self._limiter, self._call(self.function, out) if self.function else out, out, out)

    def _call(self, function: Function, filtered: Floats) -> Floats:
        row = self.state["hop"][0] % HISTORY
        result = function(filtered.copy(), Estimates(self._exchange.results[row : row + 1].copy()))
        with np.errstate(over="ignore"):
            block = np.array(result, np.float32, order="C")
        if block.shape != filtered.shape:
            raise RtlocError(
                f"your function returned shape {block.shape}. Return a block like its first argument, {filtered.shape}"
            )
        return block
