"""Recordings, read in blocks."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from rtloc.dsp.resample import MAX_RATE, MIN_RATE
from rtloc.errors import RtlocError
from rtloc.geometry.channels import channel_advice, checked_channels
from rtloc.geometry.microphones import Microphones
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
    """The two ears of an open audio file, or the channels of its `microphones`."""

    def __init__(self, decoder: Decoder, channels: tuple[int, ...] | None, microphones: Microphones | None) -> None:
        self._decoder = decoder
        self.sample_rate = decoder.sample_rate
        self.seconds = decoder.seconds
        self.name = name = decoder.name
        self.microphones = microphones
        self.channel_count = decoder.channels
        if decoder.channels == 1:
            raise RtlocError(f"{name} has only one channel. Localization needs two: record the left and the right ear")
        if channels is None and microphones and decoder.channels == len(microphones):  # as `--record` keeps them
            channels = microphones.alone().channels
        if channels is None and decoder.channels != (microphones.channel_count if microphones else 2):
            raise RtlocError(f"{name} has {decoder.channels} channels{channel_advice(decoder.channels, microphones)}")
        self.channels = checked_channels(name, decoder.channels, channels, microphones)
        if not MIN_RATE <= self.sample_rate <= MAX_RATE:
            raise RtlocError(f"{name} is at {self.sample_rate} Hz. Resample it to between {MIN_RATE} and {MAX_RATE} Hz")
        self.check: ChannelCheck | None = None

    def pieces(self, quietly: bool = False) -> Iterator[Floats]:
        """The file in pieces (frames, channels) of any length."""
        columns = [number - 1 for number in self.channels]
        uses_all_channels = columns == list(range(self._decoder.channels))
        return (piece if uses_all_channels else piece[:, columns] for piece in self._decoder.pieces(quietly))

    def blocks(self, seconds: float, quietly: bool = False) -> Iterator[Floats]:
        """The file in blocks of `seconds`. Unless it is read `quietly`, its faults are reported at the end."""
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
    path: Path,
    channels: tuple[int, ...] | None,
    check_channels: bool = True,
    name: str | None = None,
    microphones: Microphones | None = None,
) -> Iterator[Recording]:
    """Open a recording, or refuse it with the cause. Messages call it `name`, or by its path.

    A recording is refused here, before any result, if its channels are identical throughout or one is silent
    throughout. For a good recording, this check ends at the first clear sound. A pipe can be read only once, so it is
    checked as it is read, and refused at its end.
    """
    check_channels = check_channels and (not microphones or len(microphones) == 2)  # an array outlasts a fault
    if check_channels and not is_pipe(path):
        with open_audio(path, name) as decoder:
            preview = Recording(decoder, channels, microphones)
            ChannelCheck().refuse_if_faulty(
                preview.blocks(_CHECKED_SECONDS, quietly=True), preview.name, preview.channels
            )
    with open_audio(path, name) as decoder:
        recording = Recording(decoder, channels, microphones)
        if check_channels and is_pipe(path):
            recording.check = ChannelCheck()
        yield recording
