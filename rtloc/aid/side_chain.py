"""The side chain: the half of the aid that analyses the input and steers the filters."""

from typing import NamedTuple

import numpy as np

from rtloc.aid import engagement
from rtloc.aid.controls import Controls
from rtloc.aid.enhancer import Enhancer
from rtloc.aid.exchange import SLOTS, Exchange
from rtloc.aid.fast_gains import OVERLOAD
from rtloc.aid.own_mask import MaskFunction
from rtloc.dsp.checks.conditions import BOTH
from rtloc.geometry.microphones import Microphones
from rtloc.grid import HOPS_PER_SECOND, Floats, Records
from rtloc.jit.compile import new_state
from rtloc.localization.result import result_layout
from rtloc.model.model import Model


class Setup(NamedTuple):
    """What a side chain is made from. `HearingAid` explains the fields."""

    model: Model
    microphones: Microphones | None
    check_channels: bool
    mask: MaskFunction | None

    @property
    def channels(self) -> int:
        """The number of microphones."""
        return len(self.microphones) if self.microphones else 2


class SideChain:
    """Posts every hop's steering and estimates in an `Exchange`."""

    def __init__(self, setup: Setup, exchange: Exchange) -> None:
        rate = exchange.sample_rate
        self._exchange = exchange
        self._enhancer = Enhancer(setup.model, rate, setup.check_channels, setup.microphones)
        self.capacity = self._enhancer.front_end.capacity
        self._state = new_state(engagement.STATE)
        self._record = exchange.controls.copy()
        self._controls = Controls(self._record)
        # The controls are copied for each block, and the beams for each hop, which is fastest as bytes.
        self._taken = self._record.view(np.uint8)
        self._offered = exchange.controls.view(np.uint8)
        self._beams = self._enhancer.state["beams"].view(np.uint8)
        self._slots = [exchange.slots[slot : slot + 1] for slot in range(SLOTS)]
        self._slot_beams = [slot["beams"].view(np.uint8) for slot in self._slots]
        self.hop = 0
        # A hop without yaw and one with it compile or load every kernel now, so that no block has to wait for that.
        for yaw in (None, 0.0):
            for result in self._enhancer.hops(np.eye(rate // HOPS_PER_SECOND + 1, setup.channels), yaw=yaw):
                self._post(result)
        self._enhancer.own_mask = setup.mask
        self.reset()

    def reset(self) -> None:
        """Forget all input, and post a steering without enhancement as hop 0."""
        self._enhancer.reset()
        self.hop = 0
        self.post_first_hop()

    def post_first_hop(self) -> None:
        """Before any input, post hop 0's steering for the controls as they are now."""
        self._state[:] = 0
        self._taken[:] = self._offered
        directions = self._enhancer.directions
        nobody = {"azimuth": np.nan, "talkers": np.nan, "posterior": 1 / directions, "faulty_channel": BOTH}
        self._post(new_state(result_layout(directions), **nobody))

    def feed(self, audio: Floats) -> None:
        """Take at most `capacity` frames."""
        self._taken[:] = self._offered
        controls = self._controls
        for result in self._enhancer.hops(audio.clip(-OVERLOAD, OVERLOAD), controls.hold_azimuth, controls.yaw):
            self.hop += 1
            self._post(result)

    def resynchronise(self) -> int:
        """After an interrupt, count the hops as the front end does. Returns the frames that it has taken."""
        self.hop = self._enhancer.front_end.hops_done
        return self._enhancer.front_end.frames_taken

    def _post(self, result: Records) -> None:
        enhancer, slot = self._enhancer, self.hop % SLOTS
        self._slot_beams[slot][:] = self._beams
        heard = result, enhancer.logits, enhancer.power
        is_finite = engagement.update(self._state, self._record, *heard, not self.hop, self._slots[slot])
        self._exchange.post(self.hop, is_finite, result, self._record)
        if not is_finite:  # the last good steering stays
            enhancer.reset_beamformer()
