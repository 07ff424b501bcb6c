"""Audio files that rtloc makes. They appear whole or not at all, and never clip."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import soundfile

from rtloc.errors import RtlocError
from rtloc.grid import Floats
from rtloc.io.output import new_file

# Floats hold any level. FLAC does not, so it serves only sound that a limiter has held under full scale.
_SUBTYPES = {".wav": "FLOAT", ".flac": "PCM_24"}
_LARGEST_WAV = 2**32 // 8 - 100  # frames


def library_name(path: Path) -> str | bytes:
    """A path for libsndfile, which takes a bare "-" for a pipe. As bytes, a name that is not valid UTF-8 opens too."""
    return str(path.absolute()) if sys.platform == "win32" else os.fsencode(path.absolute())


def check_audio_name(path: Path) -> None:
    """Refuse, before any work, a name that `new_audio` cannot write."""
    if path.suffix.lower() not in _SUBTYPES:
        raise RtlocError(f"cannot write audio to {path}. Give a name that ends in {' or '.join(_SUBTYPES)}")


@contextmanager
def new_audio(path: Path, sample_rate: int, frames: float) -> Iterator[Callable[[Floats], None]]:
    """Give a function that appends stereo audio. A WAV file that may pass 4 GB, going by `frames`, is RF64."""
    suffix = path.suffix.lower()
    kind = "RF64" if suffix == ".wav" and frames > _LARGEST_WAV else suffix[1:]
    try:
        with new_file(path) as draft:
            draft.touch()  # the system names a cause; libsndfile would not
            with soundfile.SoundFile(library_name(draft), "w", sample_rate, 2, _SUBTYPES[suffix], format=kind) as file:
                yield file.write
    except (soundfile.LibsndfileError, AssertionError) as error:  # soundfile asserts that a write was whole
        raise RtlocError(f"cannot write {path}. Is the disk full?") from error
