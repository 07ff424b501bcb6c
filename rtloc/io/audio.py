"""Two-ear recordings, read in blocks from whatever libsndfile reads."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import soundfile

from rtloc.errors import RtlocError


@contextmanager
def opened(path: Path) -> Iterator[soundfile.SoundFile]:
    try:
        with soundfile.SoundFile(os.fsencode(path)) as file:
            yield file
    except soundfile.LibsndfileError as error:
        raise RtlocError(f"{path} is not audio") from error
