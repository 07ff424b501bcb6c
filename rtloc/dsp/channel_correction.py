"""Correcting the polarity, delay and gain of one channel before the engine gets the audio."""

from dataclasses import dataclass

import numpy as np

from rtloc.errors import RtlocError
from rtloc.grid import Floats

MAX_DELAY_MS = 50.0
MAX_GAIN_DB = 40.0
_HALF_TAPS = 8  # taps on each side of the fractional delay


@dataclass(frozen=True)
class Mend:
    """A correction of the wiring, as `rtloc live --check` advises it.

    It cannot swap the channels. For that, select the two channels in the opposite order.
    """

    invert: bool = False
    """Flip the right channel's polarity."""
    delay_ms: float = 0.0
    """Delay the right channel. A negative value delays the left channel."""
    gain_db: float = 0.0
    """Raise the level of the right channel. A negative value lowers it."""

    def __post_init__(self) -> None:
        if not abs(self.delay_ms) <= MAX_DELAY_MS:
            raise RtlocError(
                f"a delay of {self.delay_ms:g} ms is not supported. Give at most {MAX_DELAY_MS:g} either way"
            )
        if not abs(self.gain_db) <= MAX_GAIN_DB:
            raise RtlocError(f"a gain of {self.gain_db:g} dB is not supported. Give at most {MAX_GAIN_DB:g} either way")


class ChannelCorrector:
    """Applies a `Mend` to one stream. With any delay, both channels are delayed by 8 more samples."""

    def __init__(self, mend: Mend, sample_rate: int, channels: int = 2) -> None:
        if channels > 2 and mend != Mend():
            raise RtlocError("--invert, --delay and --gain are for two channels. For an array, use rtloc calibrate")
        self._gains = np.array([1, (-1 if mend.invert else 1) * 10 ** (mend.gain_db / 20)], np.float32)
        self._corrects = mend != Mend()
        self._has_delay = mend.delay_ms != 0
        whole, fraction = np.divmod(np.maximum([-mend.delay_ms, mend.delay_ms], 0) * sample_rate / 1000, 1)
        offset = np.arange(2 * _HALF_TAPS + 1) - _HALF_TAPS - fraction[:, None]
        self._filters = np.sinc(offset) * np.cos(np.pi / 2 * offset / (_HALF_TAPS + 1)) ** 2 * self._gains[:, None]
        self._histories = [np.zeros(2 * _HALF_TAPS + int(samples)) for samples in whole]

    def process(self, block: Floats) -> Floats:
        """Return the corrected block (frames, 2)."""
        if not self._corrects or not len(block):
            return block
        if not self._has_delay:
            return block * self._gains
        corrected = np.empty(block.shape, np.float32)
        for ear, history in enumerate(self._histories):
            samples = np.concatenate([history, np.nan_to_num(block[:, ear], posinf=0, neginf=0)])
            corrected[:, ear] = np.convolve(samples[: len(block) + 2 * _HALF_TAPS], self._filters[ear], "valid")
            self._histories[ear] = samples[len(block) :]
        return corrected
