"""The hearing aid on arrays: both halves in turn."""

from __future__ import annotations

import threading

import numpy as np
from numpy.typing import ArrayLike

from rtloc.aid.audio_path import AudioPath, Function
from rtloc.aid.controls import Audiogram, Controls, ceiling_of
from rtloc.aid.exchange import Exchange
from rtloc.aid.filter_design import delay_at
from rtloc.aid.side_chain import SideChain
from rtloc.dsp.samples import as_float, check_layout, checked_rate
from rtloc.exclusive import free
from rtloc.grid import HOPS_PER_SECOND, Floats
from rtloc.localization.estimates import Estimates
from rtloc.model.model import Model, ModelLike


class HearingAid(Controls):
    """Two ears in, two out, with talkers made clearer. A research prototype, and not a medical device.

    Args:
        sample_rate: 8000 to 192000 Hz.
        model: as for `Localizer`.
        strength: from 0, a delayed pass-through, to 1.
        hold_azimuth: the direction to listen to, in degrees; None follows whoever talks.
        audiogram: thresholds in dB HL for NAL-R gain, as {Hz: dB} or six numbers; or (left, right) of those.
        ceiling_dbfs: no output sample is ever above it. It is -12 if no ceiling is given.
        ceiling_spl, full_scale_spl: a ceiling in dB SPL, and a full-scale sine's level. The lower ceiling holds.
        function: your own step before the limiter, called with blocks of at most 10 ms and the current `Estimates`.
        check_channels: as for `Localizer`. While the channels give no direction, the sound stays natural.
    """

    def __init__(
        self,
        sample_rate: int = 48000,
        model: ModelLike = None,
        strength: float = 1.0,
        hold_azimuth: float | None = None,
        audiogram: Audiogram | None = None,
        ceiling_dbfs: float | None = None,
        *,
        ceiling_spl: float | None = None,
        full_scale_spl: float | None = None,
        function: Function | None = None,
        check_channels: bool = True,
    ) -> None:
        self.sample_rate = checked_rate(sample_rate)
        self.exchange = Exchange(self.sample_rate)
        super().__init__(self.exchange.controls)
        self.set(strength, hold_azimuth, audiogram)
        ceiling = ceiling_of(ceiling_dbfs, ceiling_spl, full_scale_spl)
        self._side_chain = SideChain(Model.load(model), self.exchange, check_channels)
        self.path = AudioPath(self.exchange, ceiling, function)
        self._piece = self.sample_rate // HOPS_PER_SECOND if function else self._side_chain.capacity
        self._lock = threading.Lock()
        self._fresh = True
        self._interrupted = False

    def __repr__(self) -> str:
        steering = "following the talker" if self.hold_azimuth is None else f"holding {self.hold_azimuth:g} degrees"
        return f"<rtloc.HearingAid: {self.sample_rate} Hz, strength {self.strength:g}, {steering}>"

    @property
    def latency(self) -> float:
        """Seconds by which the output is delayed."""
        return delay_at(self.sample_rate) / self.sample_rate

    @property
    def limiting_db(self) -> float:
        """By how many dB the limiter lowers the sound at this moment; 0 when it does not."""
        return self.path.limiting_db

    @property
    def estimates(self) -> Estimates:
        """The estimates of the latest hop."""
        return self.exchange.estimates(self.exchange.latest)

    def reset(self) -> None:
        """Forget all input, as for a new recording. The controls stay."""
        with free(self._lock, self):
            self._fresh = True
            self._side_chain.reset()
            self.path.reset()

    def process(self, block: ArrayLike) -> Floats:
        """Take audio (frames, 2) of any length, as `Localizer.process` does, and return as much, in float32."""
        audio = np.asarray(block)
        check_layout(audio)
        out = np.empty(audio.shape, np.float32)
        with free(self._lock, self):
            if self._fresh and len(audio):  # controls that were set before any sound apply from its start
                self._side_chain.reset()
                self._fresh = False
            if self._interrupted:  # the last call raised, perhaps after only one half had taken its audio
                self.path.state["frames"] = self._side_chain.resynchronise()
            self._interrupted = True
            for start in range(0, len(audio), self._piece):
                piece = as_float(audio[start : start + self._piece])
                self._side_chain.feed(piece)
                self.path.process(piece, out[start : start + self._piece])
            self._interrupted = False
        return out
