"""What the hearing aid is on arrays and live alike: its options, its controls and its audio path."""

from __future__ import annotations  # so that help() shows the types by their short names

import logging
from abc import ABC, abstractmethod

from rtloc.aid import enhancer, fast_gains
from rtloc.aid.audio_path import AudioPath, Function
from rtloc.aid.controls import Audiogram, Controls, Fitting, ceiling_of
from rtloc.aid.exchange import Exchange
from rtloc.aid.filter_design import delay_at
from rtloc.aid.own_mask import MaskLike, mask_function
from rtloc.aid.side_chain import Setup
from rtloc.dsp.samples import checked_rate
from rtloc.frontend.microphones import MicrophonesLike, resolve_microphones
from rtloc.model.model import Model, ModelLike


class Aid(Controls, ABC):
    """A subclass decides where the side chain runs. `HearingAid` explains the options."""

    def __init__(
        self,
        sample_rate: int = 48000,
        model: ModelLike = None,
        strength: float = 1.0,
        hold_azimuth: float | None = None,
        audiogram: Audiogram | None = None,
        ceiling_dbfs: float | None = None,
        *,
        microphones: MicrophonesLike = None,
        yaw: float | None = None,
        ceiling_spl: float | None = None,
        full_scale_spl: float | None = None,
        prescription: str = "nal-r",
        input_full_scale_spl: float | None = None,
        max_gain_db: float = 30.0,
        function: Function | None = None,
        mask: MaskLike = None,
        howling_guard: bool = True,
        check_channels: bool = True,
    ) -> None:
        self.sample_rate = checked_rate(sample_rate)
        ceiling = ceiling_of(ceiling_dbfs, ceiling_spl, full_scale_spl)
        self.fitting = Fitting.checked(prescription, input_full_scale_spl, max_gain_db)
        self.model = Model.load(model)
        enhancer.SPEC.require(self.model, "the hearing aid")
        self.microphones = resolve_microphones(microphones, self.model)
        own_columns = self.microphones and self.microphones.alone()
        self.setup = Setup(self.model, own_columns, check_channels, mask_function(mask))
        self.exchange = self._set_up_side_chain()
        self.exchange.controls["fitting"] = self.fitting.packed()
        Controls.__init__(self, self.exchange.controls, bool(self.microphones and self.microphones.line_facing != 0))
        self.forget_yaw()
        self.set(strength, hold_azimuth, audiogram, yaw)
        weights = fast_gains.load_weights(None if self.setup.mask else self.model)
        self.path = AudioPath(self.exchange, weights, ceiling, function, howling_guard)
        self._reported_howls = 0

    @abstractmethod
    def _set_up_side_chain(self) -> Exchange:
        """Make the side chain for `sample_rate` and `setup`, and return its exchange."""

    def __repr__(self) -> str:
        steering = "following the talker" if self.hold_azimuth is None else f"holding {self.hold_azimuth:g} degrees"
        stream = f"{self.sample_rate} Hz" + (f", microphones {self.microphones.name!r}" if self.microphones else "")
        return f"<rtloc.{type(self).__name__}: {stream}, strength {self.strength:g}, {steering}>"

    @property
    def latency(self) -> float:
        """Seconds by which the output is delayed."""
        return delay_at(self.sample_rate) / self.sample_rate

    @property
    def limiting_db(self) -> float:
        """By how many dB the limiter lowers the sound at this moment; 0 when it does not."""
        return self.path.limiting_db

    @property
    def howling_db(self) -> float:
        """By how many dB the gain is lowered at this moment to stop a howl; 0 when it is not."""
        return self.path.howling_db

    def _report_howling(self) -> None:
        """Log a warning if the aid has howled since the last call."""
        howls = self.path.howls
        if howls > self._reported_howls:
            logging.getLogger("rtloc").warning(
                "the aid howled, so its gain is down by %.0f dB for a while. Use closed earphones, or less gain",
                self.howling_db,
            )
        self._reported_howls = howls
