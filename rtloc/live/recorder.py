"""Keeping the raw input in a WAV file that is whole at every moment.

libsndfile writes the sizes into the header only when a file is closed, which a killed process never does. So the header
is written here, after every block.
"""

import struct
from pathlib import Path

import numpy as np

from rtloc.errors import RtlocError
from rtloc.grid import Floats
from rtloc.io.output import check_file
from rtloc.live.outlet import Outlet

_FRAME_BYTES = 8
_HEADER_BYTES = 82
LARGEST_WAV = 2**32 - 1
_PATIENCE = 10.0  # seconds for a slow disk, at the end


def header(frames: int, sample_rate: int) -> bytes:
    """Of a stereo, 32-bit float WAV file. Past 4 GB, it turns into RF64 in place."""
    size = frames * _FRAME_BYTES
    whole = size + _HEADER_BYTES - 8
    large = whole >= LARGEST_WAV
    riff = (b"RF64", 2**32 - 1, b"WAVE", b"ds64") if large else (b"RIFF", whole, b"WAVE", b"JUNK")
    form = struct.pack("<4sIHHIIHHH", b"fmt ", 18, 3, 2, sample_rate, sample_rate * _FRAME_BYTES, _FRAME_BYTES, 32, 0)
    data = struct.pack("<4sI", b"data", 2**32 - 1 if large else size)
    return struct.pack("<4sI4s4sIQQQI", *riff, 28, whole, size, frames, 0) + form + data


def check_recording(path: Path, overwrite: bool, inputs: list[Path]) -> None:
    """Refuse, before the device is opened, a file that must not or cannot be written."""
    check_file(path, inputs)
    if path.suffix.lower() != ".wav":
        raise RtlocError(f"cannot record to {path}: recordings are WAV files. Give a name that ends in .wav")
    if path.exists() and not overwrite:
        raise RtlocError(f"{path} already exists. Choose another name, or add --overwrite")


class Recorder:
    """Writes on a thread of its own. Audio that was lost on the way becomes silence, so times stay right."""

    def __init__(self, path: Path, sample_rate: int, overwrite: bool, room: int) -> None:
        self._path, self._rate, self._frames = path, sample_rate, 0
        self._file = path.open("wb" if overwrite else "xb", buffering=0)
        self._outlet: Outlet[tuple[Floats, int]] = Outlet("recording", self._write, room)
        self.offer(np.zeros((0, 2), np.float32), 0)

    def offer(self, audio: Floats, start: int) -> None:
        """Take a block that begins at frame `start`. Raises if an earlier one could not be written."""
        self._check()
        self._outlet.offer((audio, start))

    def close(self) -> None:
        """Finish the file."""
        if not self._outlet.close(_PATIENCE) or self._outlet.skipped:
            raise RtlocError(f"the disk was too slow for {self._path}, which lacks some audio. Record to another")
        self._file.close()
        self._check()

    def _check(self) -> None:
        if error := self._outlet.error:
            cause, kept = getattr(error, "strerror", error), self._frames / self._rate
            raise RtlocError(f"cannot write {self._path}: {cause}. It holds the first {kept:.1f} s") from error

    def _write(self, item: tuple[Floats, int]) -> None:
        audio, start = item
        self._put(_HEADER_BYTES + start * _FRAME_BYTES, audio.astype("<f4").tobytes())
        self._put(0, header(start + len(audio), self._rate))
        self._frames = start + len(audio)

    def _put(self, position: int, content: bytes) -> None:
        self._file.seek(position)
        while content:
            content = content[self._file.write(content) :]
