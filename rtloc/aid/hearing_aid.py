"""The hearing aid on arrays, with the side chain and the audio path on the caller's thread."""

from __future__ import annotations  # so that help() shows the types by their short names

import threading

import numpy as np
from numpy.typing import ArrayLike

from rtloc.aid.base import Aid
from rtloc.aid.exchange import Exchange
from rtloc.aid.side_chain import SideChain
from rtloc.dsp.samples import as_float
from rtloc.exclusive import refuse_if_held
from rtloc.frontend.microphones import microphone_columns
from rtloc.grid import HOPS_PER_SECOND, Floats
from rtloc.localization.estimates import Estimates
from rtloc.localization.yaw import YawTrack, checked_yaw, continued


class HearingAid(Aid):
    """Two ears or any microphones in, and two ears out, with talkers made clearer.

    It is a research prototype, and not a medical device.

    Args:
        sample_rate: 8000 to 192000 Hz.
        model: as for `Localizer`.
        strength: from 0, a delayed pass-through, to 1.
        hold_azimuth: the direction to listen to, in degrees; None follows whoever talks.
        audiogram: thresholds in dB HL for the prescribed gain, as {Hz: dB} or six numbers; or (left, right) of those.
        ceiling_dbfs: no output sample is ever above it. It is -12 if no ceiling is given.
        microphones: as for `Localizer`. Each ear gets the sound at the microphone that is farthest to its side.
        yaw: the head's heading at the start, in degrees. With it, two ears can hold an azimuth behind the head.
        ceiling_spl, full_scale_spl: a ceiling in dB SPL, and a full-scale sine's level. The lower ceiling holds.
        prescription: "nal-r" for linear gain, or "camfit" for wide dynamic range compression.
        input_full_scale_spl: the dB SPL at which a sine reaches full scale at the microphones. "camfit" needs it.
        max_gain_db: the prescribed gain is cut to this, which may be up to 70.
        function: your own step before the limiter, called with blocks of at most 10 ms and the current `Estimates`.
        mask: your own function or ONNX file, which gives each hop's mask in place of the aid's network.
        howling_guard: test loud, steady tones for feedback, and lower the gain if they are howls.
        check_channels: as for `Localizer`. While the channels give no direction, the sound stays natural.
    """

    def _set_up_side_chain(self) -> Exchange:
        exchange = Exchange(self.sample_rate, self.setup.channels)
        self._side_chain = SideChain(self.setup, exchange)
        self._lock = threading.Lock()
        self._fresh = True
        self._interrupted = False
        return exchange

    @property
    def estimates(self) -> Estimates:
        """The estimates of the latest hop."""
        return self.exchange.estimates(self.exchange.latest)

    def reset(self) -> None:
        """Forget all input, as for a new recording. The controls stay, but the yaw does not."""
        with refuse_if_held(self._lock, self):
            self.forget_yaw()
            self._fresh = True
            self._side_chain.reset()
            self.path.reset()

    def process(self, block: ArrayLike, *, yaw: float | YawTrack | None = None) -> Floats:
        """Take audio and a yaw as `Localizer.process` does, and return as many frames of the two ears, in float32."""
        audio = microphone_columns(block, self.microphones)
        out = np.empty((len(audio), 2), np.float32)
        with refuse_if_held(self._lock, self):
            if self._fresh and len(audio):  # controls that were set before any sound apply from its start
                self._side_chain.post_first_hop()
                self._fresh = False
            if self._interrupted:  # the last call raised, perhaps after only one half had taken its audio
                self.path.state["frames"] = self._side_chain.resynchronise()
            rate = self.sample_rate
            done = int(self.path.state["frames"][0])
            track = yaw if isinstance(yaw, YawTrack) else None
            if not isinstance(yaw, YawTrack) and (yaw := checked_yaw(yaw)) is not None:
                track = continued(self.yaw, done / rate, (done + len(audio)) / rate, yaw)
            self._interrupted = True
            size = rate // HOPS_PER_SECOND if self.path.function or track else self._side_chain.capacity
            for start in range(0, len(audio), size):
                piece = as_float(audio[start : start + size])
                if track:
                    self.yaw = float(track.at(np.array((done + start + len(piece)) / rate)))
                self._side_chain.feed(piece)
                self.path.process(piece, out[start : start + size])
            if not isinstance(yaw, YawTrack):  # so that it is kept exactly, and also for a block with no frames
                self.yaw = yaw
            self._interrupted = False
        self._report_howling()
        return out
