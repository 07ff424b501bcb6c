"""Two-ear recordings, read in blocks from whatever libsndfile reads."""

import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import numpy as np
import soundfile

from rtloc.dsp import channels as conditions
from rtloc.dsp.resample import MAX_RATE, MIN_RATE
from rtloc.errors import RtlocError
from rtloc.grid import Floats
from rtloc.io.writing import library_name

_PIECES_A_SECOND = 10
_CLEARLY_HEARD = 1e-5  # mean square: -50 dBFS. Below that, two channels may differ by their own noise alone
_UNKNOWN_LENGTH = 2**62
_HEADER_BYTES = 8192


class _Sequential(soundfile.SoundFile):
    """soundfile seeks after each read of a seekable file, which fails in a FLAC that was written through a pipe."""

    def seekable(self) -> bool:
        return False


@contextmanager
def opened(path: Path) -> Iterator[soundfile.SoundFile]:
    """An audio file, to be read from start to end."""
    if not path.exists():
        raise RtlocError(f"{path} does not exist. Check the name")
    if path.is_dir():
        raise RtlocError(f"{path} is a folder. Name the audio files in it")
    try:
        file = _Sequential(library_name(path))
    except (soundfile.LibsndfileError, TypeError) as error:  # TypeError: a .raw file, which has no header
        if not os.access(path, os.R_OK):
            raise RtlocError(f"{path} cannot be read: permission denied") from error
        cause = getattr(error, "error_string", "it has no header").rstrip(".")
        raise RtlocError(f"{path} is not audio that libsndfile reads ({cause}). Convert it to WAV or FLAC") from error
    with file:
        try:
            yield file
        except soundfile.LibsndfileError as error:
            raise RtlocError(f"{path} is damaged ({error.error_string.rstrip('.')}). Convert it again") from error


class ChannelCheck:
    """Whether two channels are identical, or one silent, in everything that it has been shown."""

    def __init__(self) -> None:
        self._sums = np.zeros((2, 2))
        self.passed = False

    def add(self, piece: Floats) -> None:
        """Look at some audio (frames, 2)."""
        if not self.passed:
            samples = np.nan_to_num(piece.T.astype(float, order="C"), posinf=0, neginf=0)
            samples -= samples.mean(axis=1, keepdims=True)
            sums = samples @ samples.T
            self._sums += sums
            self.passed = sums.trace() > _CLEARLY_HEARD * samples.size and self._judge() == conditions.OK

    def _judge(self) -> int:
        (left, cross), (_, right) = self._sums
        return conditions.judge(left, right, cross, conditions.DEAD, conditions.COPY)

    def judge(self, pieces: Iterable[Floats], path: object, channels: tuple[int, int]) -> None:
        """Look at as many more `pieces` as it takes, and refuse channels that hold no direction."""
        for piece in pieces:
            self.add(piece)
            if self.passed:
                return
        if self._judge() == conditions.IDENTICAL:
            raise RtlocError(
                f"{path} has identical channels, as from a mono source, so it holds no direction. Record each ear on "
                "its own channel; for a simulated symmetric head, use --no-check-channels or check_channels=False"
            )
        if self._judge() == conditions.SILENT:
            side = int(self._sums.diagonal().argmin())
            raise RtlocError(
                f"{path} has a silent channel, number {channels[side]} (the {('left', 'right')[side]} ear). "
                "Check that microphone, or choose others with --channels"
            )


class Recording:
    """The two ears of an open audio file."""

    def __init__(self, path: Path, file: soundfile.SoundFile, channels: tuple[int, int] | None) -> None:
        self.path, self._file, self.sample_rate = path, file, int(file.samplerate)
        if file.channels == 1:
            raise RtlocError(f"{path} has only one channel. A direction takes two: record the left and the right ear")
        if channels is None and file.channels > 2:
            raise RtlocError(
                f"{path} has {file.channels} channels. Choose the left and right ear, for example --channels 1,2"
            )
        self.channels = channels or (1, 2)
        if len(set(self.channels)) != 2 or not all(1 <= number <= file.channels for number in self.channels):
            raise RtlocError(f"{path} has channels 1 to {file.channels}. Choose two different ones, not {channels}")
        if not MIN_RATE <= self.sample_rate <= MAX_RATE:
            raise RtlocError(f"{path} is at {self.sample_rate} Hz. Resample it to between {MIN_RATE} and {MAX_RATE} Hz")
        self.seconds = file.frames / self.sample_rate if file.frames < _UNKNOWN_LENGTH else None
        """The length that the header states, if it does."""
        self.check: ChannelCheck | None = None

    def pieces(self, quietly: bool = False) -> Iterator[Floats]:
        """The rest of the file in pieces of a tenth of a second, each (frames, 2)."""
        columns, frames = [number - 1 for number in self.channels], 0
        whole = self._file.channels == 2 and columns == [0, 1]
        try:
            while len(piece := self._file.read(-(-self.sample_rate // _PIECES_A_SECOND), "float32")):
                frames += len(piece)
                piece = piece if whole else piece[:, columns]
                if self.check:
                    self.check.add(piece)
                yield piece
        except soundfile.LibsndfileError:
            if not frames or self._ends_whole():
                raise
            if not quietly:
                logging.getLogger("rtloc").warning("%s is cut short at %.1f s", self.path, frames / self.sample_rate)
        if not frames and self.path.stat().st_size > _HEADER_BYTES:
            raise RtlocError(
                f"{self.path} has a header that says it is empty, as when a recorder is stopped by force. "
                "Mend it with: ffmpeg -ignore_length 1 -i IN OUT.wav"
            )
        if not frames:
            raise RtlocError(f"{self.path} holds no samples")
        if self.check:
            self.check.judge([], self.path, self.channels)

    def _ends_whole(self) -> bool:
        """Tell damage in the middle, where stopping would drop the rest, from a recording that was cut short."""
        if not self.seconds or not self.path.is_file():
            return False
        with opened(self.path) as again:
            try:
                return bool(again.seek(again.frames - 1) and len(again.read(1)))
            except soundfile.LibsndfileError:
                return False

    def blocks(self, seconds: float, quietly: bool = False) -> Iterator[Floats]:
        """The rest of the file in blocks of about `seconds`, each (frames, 2)."""
        pieces = self.pieces(quietly)
        while block := list(islice(pieces, round(seconds * _PIECES_A_SECOND))):
            yield np.concatenate(block)


@contextmanager
def open_recording(path: Path, channels: tuple[int, int] | None, check_channels: bool = True) -> Iterator[Recording]:
    """Open a two-ear recording, or refuse it with the cause.

    Channels that are identical throughout, or of which one is silent throughout, are refused here, before any result.
    Good ones show within the first sound. A pipe can be read only once, so it is refused at its end.
    """
    if check_channels and path.is_file():
        with opened(path) as file:
            ahead = Recording(path, file, channels)
            ChannelCheck().judge(ahead.pieces(quietly=True), path, ahead.channels)
    with opened(path) as file:
        recording = Recording(path, file, channels)
        if check_channels and not path.is_file():
            recording.check = ChannelCheck()
        yield recording
