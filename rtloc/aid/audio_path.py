"""The half of the aid that the sound goes through: filters, the researcher's function, and the limiter."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from rtloc.aid.exchange import HISTORY, Exchange
from rtloc.dsp import earpiece
from rtloc.dsp.jit import new_state
from rtloc.dsp.lanes import WIDTH
from rtloc.errors import RtlocError
from rtloc.estimates import Estimates
from rtloc.grid import Floats

Function = Callable[[Floats, Estimates], ArrayLike]
"""From a filtered block (frames, 2), and the one hop whose filters are in force, to a block of the same shape."""


class AudioPath:
    """Applies the filters that it finds in an `Exchange`. It never waits for them."""

    def __init__(self, exchange: Exchange, ceiling_dbfs: float, function: Function | None) -> None:
        self._exchange, self._function = exchange, None
        self._ceiling = 10 ** (ceiling_dbfs / 20) * (1 - 1e-6)  # under it even after rounding to float32
        taps = exchange.slots.shape[1]
        self._filters, self._history = (
            np.zeros((2, taps, 4), np.float32),
            np.zeros((2, taps + earpiece.RUN + WIDTH), np.float32),
        )
        self.state = new_state(earpiece.STATE)
        self.reset()
        self.process(*np.zeros((2, 1, 2), np.float32))  # so that no block has to wait for a kernel to load
        self._function = function
        self.reset()

    def reset(self) -> None:
        """Forget all input. The output fades in again."""
        self.state[:] = new_state(
            earpiece.STATE, rate=self._exchange.sample_rate, ceiling=self._ceiling, **earpiece.FRESH
        )
        self._filters[:] = self._history[:] = 0

    def process(self, block: Floats, out: Floats) -> None:
        """Both are (frames, 2), contiguous and float32."""
        exchange = self._exchange
        earpiece.filter_block(self.state, exchange.mailbox, exchange.slots, self._filters, self._history, block, out)
        earpiece.limit(self.state, self._call(self._function, out) if self._function else out, out, out)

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
