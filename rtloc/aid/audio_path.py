"""The half of the aid that the sound goes through: filters, your function, the howling guard and the limiter."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from rtloc.aid import fir_filter, howling
from rtloc.aid.exchange import Exchange
from rtloc.aid.filter_design import tables_at
from rtloc.dsp import limiter
from rtloc.errors import RtlocError
from rtloc.grid import Floats, Records
from rtloc.jit.compile import aligned, new_state, specialised
from rtloc.jit.simd import WIDTH
from rtloc.localization.estimates import Estimates

type Function = Callable[[Floats, Estimates], ArrayLike]
"""Takes a filtered block (frames, 2) and the estimates of the hop whose filters are in use.

Returns a block of the same shape.
"""


class AudioPath:
    """Filters as an `Exchange` steers it, and never waits for that. `weights` are those of the fast gains."""

    def __init__(
        self, exchange: Exchange, weights: Records, ceiling_dbfs: float, function: Function | None, howling_guard: bool
    ) -> None:
        self._exchange = exchange
        self.howling_guard = howling_guard
        self.function = None
        self.ceiling_dbfs = ceiling_dbfs
        microphones = exchange.microphones
        tables = tables_at(exchange.sample_rate, microphones)
        self._filters = aligned((2, microphones, 2, len(tables.taper)), np.float32)
        self._history = aligned((microphones, len(tables.window) + fir_filter.RUN + WIDTH), np.float32)
        self._steering = new_state(exchange.slots.dtype)
        self.state = new_state(fir_filter.state_layout(microphones))
        self._limiter = new_state(limiter.STATE)
        self._guard = new_state(howling.STATE)
        states = self.state, exchange.mailbox, exchange.slots, self._steering
        arguments = *states, weights, tables, self._filters, self._history
        block, out = np.zeros((1, microphones), np.float32), np.zeros((1, 2), np.float32)
        self._filter = partial(specialised(fir_filter.filter_block, *arguments, block, out), *arguments)
        self.reset()
        self.process(block, out)  # so that no block has to wait for a kernel to load
        self.function = function
        self.reset()

    def reset(self) -> None:
        """Forget all input. The output fades in again."""
        self.state[:] = new_state(self.state.dtype, rate=self._exchange.sample_rate, **fir_filter.FRESH)
        self._limiter[:] = limiter.start(self._exchange.sample_rate, self.ceiling_dbfs)
        compresses = bool(self._exchange.controls["fitting"]["compresses"][0])
        self._guard[:] = howling.start(self._exchange.sample_rate, self.howling_guard, compresses)
        self._filters[:] = self._history[:] = 0

    @property
    def limiting_db(self) -> float:
        """By how many dB the limiter lowers the sound at this moment."""
        return 20 * math.log10(1 / self._limiter["gain"][0])

    @property
    def limited_seconds(self) -> float:
        """For how long the limiter has lowered the sound so far."""
        return int(self._limiter["limited_frames"][0]) / self._exchange.sample_rate

    @property
    def howls(self) -> int:
        """How often the gain has been lowered against howling so far."""
        return int(self._guard["howls"][0])

    @property
    def howling_db(self) -> float:
        """By how many dB the gain is lowered against howling at this moment."""
        return float(self._guard["lowered_db"][0])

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
        """Filter and limit `block` (frames, microphones) into `out` (frames, 2). Both are contiguous and float32."""
        self._filter(block, out)
        changed = self._call(self.function, out) if self.function else out
        howling.guard_and_limit(self._guard, self._limiter, block, changed, out)

    def _call(self, function: Function, filtered: Floats) -> Floats:
        result = function(filtered.copy(), self._exchange.estimates(self.state["hop"]))
        with np.errstate(over="ignore"):
            block = np.array(result, np.float32, order="C")
        if block.shape != filtered.shape:
            raise RtlocError(
                f"your function returned shape {block.shape}. Return a block like its first argument, {filtered.shape}"
            )
        return block
