"""Two-ear recordings, read in blocks."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from rtloc.dsp.resample import MAX_RATE, MIN_RATE
from rtloc.errors import RtlocError
from rtloc.grid import Floats
from rtloc.io.checks import ChannelCheck, LevelCheck
from rtloc.io.decoder import Decoder, open_audio
from rtloc.io.files import is_pipe

_CHECKED_SECONDS = 0.1  # the block length for checking the channels before a file is processed


def read_audio(path: Path) -> tuple[Floats, int]:
    """Read a whole file as float32 (frames, channels), and return it with its sample rate."""
    with open_audio(path) as decoder:
        return np.concatenate(list(decoder.pieces())), decoder.sample_rate


def in_blocks(pieces: Iterable[Floats], size: int) -> Iterator[Floats]:
    """The same audio in blocks of `size` frames. The last may be shorter."""
    waiting: list[Floats] = []
    frames = 0
    for piece in pieces:
        waiting.append(piece)
        frames += len(piece)
        if frames >= size:
            *blocks, rest = np.split(np.concatenate(waiting), range(size, frames + 1, size))
            yield from blocks
            waiting = [rest]
            frames = len(rest)
    if frames:
        yield np.concatenate(waiting)


class Recording:
    """The two ears of an open audio file."""

    def __init__(self, decoder: Decoder, channels: tuple[int, int] | None) -> None:
        self._decoder = decoder
        self.sample_rate = decoder.sample_rate
        self.seconds = decoder.seconds
        self.name = name = decoder.name
        if decoder.channels == 1:
            raise RtlocError(f"{name} has only one channel. Localization needs two: record the left and the right ear")
        if channels is None and decoder.channels > 2:
            raise RtlocError(
                f"{name} has {decoder.channels} channels. Choose the left and right ear, for example --channels 1,2"
            )
        self.channels = channels or (1, 2)
        if len(set(self.channels)) != 2 or not all(1 <= number <= decoder.channels for number in self.channels):
            raise RtlocError(f"{name} has channels 1 to {decoder.channels}. Choose two different ones, not {channels}")
        if not MIN_RATE <= self.sample_rate <= MAX_RATE:
            raise RtlocError(f"{name} is at {self.sample_rate} Hz. Resample it to between {MIN_RATE} and {MAX_RATE} Hz")
        self.check: ChannelCheck | None = None

    def pieces(self, quietly: bool = False) -> Iterator[Floats]:
        """The file in pieces (frames, 2) of any length."""
        columns = [number - 1 for number in self.channels]
        uses_all_channels = self._decoder.channels == 2 and columns == [0, 1]
        return (piece if uses_all_channels else piece[:, columns] for piece in self._decoder.pieces(quietly))

    def blocks(self, seconds: float, quietly: bool = False) -> Iterator[Floats]:
        """The file in blocks (frames, 2) of `seconds`. Unless read `quietly`, its faults are reported at the end."""
        levels = LevelCheck(self.sample_rate, self.channels)
        for block in in_blocks(self.pieces(quietly), round(seconds * self.sample_rate)):
            if not quietly:
                levels.add(block)
            if self.check:
                self.check.add(block)
            yield block
        if self.check:
            self.check.refuse_if_faulty([], self.name, self.channels)
        levels.warn(self.name)


@contextmanager
def open_recording(
    path: Path, channels: tuple[int, int] | None, check_channels: bool = True, name: str | None = None
) -> Iterator[Recording]:
    """Open a two-ear recording, or refuse it with the cause. Messages call it `name`, or by its path.

    A recording is refused here, before any result, if its channels are identical throughout or one is silent
    throughout. For a good recording, this check ends at the first clear sound. A pipe can be read only once, so it is
    checked as it is read, and refused at its end.
    """
    if check_channels and not is_pipe(path):
        with open_audio(path, name) as decoder:
            preview = Recording(decoder, channels)
            ChannelCheck().refuse_if_faulty(
                preview.blocks(_CHECKED_SECONDS, quietly=True), preview.name, preview.channels
            )
    with open_audio(path, name) as decoder:
        recording = Recording(decoder, channels)
        if check_channels and is_pipe(path):
            recording.check = ChannelCheck()
        yield recording
