"""Keeping the raw input in a WAV file that is valid at every moment."""

from pathlib import Path

import numpy as np

from rtloc.errors import RtlocError
from rtloc.grid import Floats
from rtloc.io.output import check_file
from rtloc.io.queue_worker import QueueWorker
from rtloc.io.wav import WavWriter

_CLOSING_SECONDS = 10.0  # the longest that `close` waits for a slow disk


def check_recording(path: Path, overwrite: bool, inputs: list[Path]) -> None:
    """Refuse, before the device is opened, a file that must not or cannot be written."""
    if path.suffix.lower() != ".wav":
        raise RtlocError(f"cannot record to {path}: recordings are WAV files. Give a name that ends in .wav")
    check_file(path, inputs, overwrite)


class Recorder:
    """Writes on a thread of its own. Audio that was lost on the way becomes silence, so times stay right."""

    def __init__(self, path: Path, sample_rate: int, overwrite: bool, capacity: int, channels: int = 2) -> None:
        self._path = path
        self._rate = sample_rate
        file = path.open("wb" if overwrite else "xb", buffering=0)
        self._writer = WavWriter(file, sample_rate)
        self._worker = QueueWorker[tuple[Floats, int]](lambda item: self._writer.write(*item), capacity, file.close)
        self.offer(np.zeros((0, channels), np.float32), 0)  # writes the header

    def offer(self, audio: Floats, start: int) -> None:
        """Take a block that begins at frame `start`. Raises if an earlier one could not be written."""
        self._check()
        self._worker.offer((audio, start))

    def close(self) -> None:
        """Finish the file."""
        if not self._worker.close(_CLOSING_SECONDS) or self._worker.skipped:
            raise RtlocError(f"the disk was too slow for {self._path}, which lacks some audio. Use a faster disk")
        self._check()

    def _check(self) -> None:
        if error := self._worker.error:
            cause = getattr(error, "strerror", error)
            kept = self._writer.frames / self._rate
            raise RtlocError(f"cannot write {self._path}: {cause}. It holds the first {kept:.1f} s") from error
