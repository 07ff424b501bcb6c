"""Checks of raw two-channel audio that need no engine: its level, and channels that hold no direction at all."""

import logging
from collections.abc import Iterable

import numpy as np

from rtloc.dsp.checks import channels
from rtloc.dsp.checks.conditions import IDENTICAL, OK, SILENT
from rtloc.errors import RtlocError
from rtloc.grid import Floats

_CLEAR_LEVEL = 1e-5  # mean square: -50 dBFS. Below that, two channels may differ by their own noise alone
_FULL_SCALE = 0.99
_CLIPPED_SHARE = 0.001  # of a window's samples
_WINDOW_SECONDS = 2.0
ALL_ZEROS = (
    "the input is all zeros. The likely cause is that the recording program has no microphone permission, or that "
    "the input is muted"
)


class LevelCheck:
    """Finds whether the input is all zeros, or clips."""

    def __init__(self, sample_rate: int, numbers: tuple[int, ...]) -> None:
        self._numbers = numbers
        self._window = round(_WINDOW_SECONDS * sample_rate)
        self._frames = self._zero_frames = self._window_start = 0
        self._counts = np.zeros(len(self._numbers), int)  # of samples at full scale in the present window
        self._clipped_until = np.zeros(len(self._numbers), int)

    def add(self, audio: Floats) -> None:
        """Add some audio (frames, channels) to the check."""
        peak = max(audio.max(initial=0), -audio.min(initial=0))
        self._zero_frames = 0 if peak else self._zero_frames + len(audio)
        if not peak < _FULL_SCALE:
            if self._frames - self._window_start >= self._window:
                self._window_start = self._frames
                self._counts = np.zeros(len(self._numbers), int)
            self._counts += np.count_nonzero(np.abs(audio) >= _FULL_SCALE, axis=0)
            self._clipped_until[self._counts > _CLIPPED_SHARE * self._window] = self._frames + len(audio) + self._window
        self._frames += len(audio)

    def _advice(self, zeros: bool, clipped: np.ndarray) -> dict[str, str]:
        if zeros:
            return {"no input": ALL_ZEROS}
        numbers = [str(number) for number, clips in zip(self._numbers, clipped, strict=True) if clips]
        if not numbers:
            return {}
        subject = f"channel {numbers[0]} clips" if len(numbers) == 1 else f"channels {' and '.join(numbers)} clip"
        return {"clipping": f"{subject} at full scale. Turn the microphones' input gain down"}

    def now(self) -> dict[str, str]:
        """What has been wrong for the last two seconds: "no input" or "clipping", with its cause and remedy."""
        return self._advice(self._zero_frames >= self._window, self._clipped_until > self._frames)

    def overall(self) -> dict[str, str]:
        """Report the same for all of the audio so far: whether it is zeros throughout, or clips anywhere."""
        return self._advice(0 < self._frames == self._zero_frames, self._clipped_until > 0)

    def warn(self, name: str) -> None:
        """Log what `overall` finds."""
        for advice in self.overall().values():
            logging.getLogger("rtloc").warning("%s: %s", name, advice)


class ChannelCheck:
    """Finds whether two channels are identical, or one is silent, in all the audio that it is given."""

    def __init__(self) -> None:
        self._sums = np.zeros((2, 2))
        self.passed = False

    def add(self, piece: Floats) -> None:
        """Add some audio (frames, 2) to the check."""
        if not self.passed:
            samples = np.nan_to_num(piece.T.astype(float, order="C"), posinf=0, neginf=0)
            samples -= samples.mean(axis=1, keepdims=True)
            sums = samples @ samples.T
            self._sums += sums
            self.passed = sums.trace() > _CLEAR_LEVEL * samples.size and self._condition() == OK

    def _condition(self) -> int:
        (left, cross), (_, right) = self._sums
        return channels.judge_levels(left, right, cross, channels.DEAD, channels.COPY)

    def refuse_if_faulty(self, pieces: Iterable[Floats], name: str, numbers: tuple[int, ...]) -> None:
        """Add `pieces` until the check passes. If it does not, refuse channels that are identical or silent."""
        for piece in pieces:
            self.add(piece)
            if self.passed:
                return
        if self._condition() == IDENTICAL:
            raise RtlocError(
                f"{name} has identical channels, {numbers[0]} and {numbers[1]}, as from a mono source, so it holds no "
                "direction. Record each ear on its own channel; for a simulated symmetric head, use "
                "--no-check-channels or check_channels=False"
            )
        if self._condition() == SILENT:
            side = int(self._sums.diagonal().argmin())
            raise RtlocError(
                f"{name} has a silent channel, number {numbers[side]} (the {('left', 'right')[side]} ear). "
                "Check that microphone, or choose others with --channels"
            )
