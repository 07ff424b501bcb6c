"""Finding and reading the sounds, heads and rooms of a data folder. docs/data.md gives the layout."""

import re
import zlib
from functools import lru_cache
from pathlib import Path

import numpy as np
from scipy import signal

from rtloc.errors import RtlocError
from rtloc.grid import HOP, RATE, Floats
from rtloc.io.decoder import open_audio
from rtloc.io.digest import describe_files
from rtloc.io.files import AUDIO, audio_in, files_in

SOFA = (".sofa",)
MAX_SECONDS = 1800
BRIDGE = 30  # hops: a gap up to this long lies between words, and counts as speech


def find(folder: Path, suffixes: tuple[str, ...]) -> list[Path]:
    """The files of a kind in a folder and below it, in the same order on every system. A file stands for itself."""
    if folder.is_file():
        return [folder]
    if not folder.is_dir():
        raise RtlocError(f"the folder {folder} does not exist. docs/data.md gives the layout of a data folder")
    if suffixes == AUDIO:
        return audio_in(folder)
    if not (found := [path for path in files_in(folder) if path.suffix.lower() in suffixes]):
        raise RtlocError(f"the folder {folder} has no {', '.join(suffixes)} files. docs/data.md gives the layout")
    return found


def by_subfolder(folder: Path) -> dict[str, list[Path]]:
    """A folder's audio files, grouped by the subfolder that they are in."""
    groups: dict[str, list[Path]] = {}
    for path in find(folder, AUDIO):
        parts = path.relative_to(folder).parts
        groups.setdefault(parts[0] if len(parts) > 1 else folder.name, []).append(path)
    return groups


def is_held_out(path: Path) -> bool:
    """Whether a file of `voices/train/children` or `ambience/train` is kept for validation, as about a sixth are.

    The files of one talker, or of one recording, share the start of their names, and so stay together.
    """
    origin = re.sub(r"_.*|-\d+$", "", path.stem)
    return zlib.crc32(origin.encode()) % 6 == 0


def fingerprint(data: Path) -> dict[str, str]:
    """Describe each training and validation set of a data folder by its number of files and their digest."""
    sets: dict[str, list[Path]] = {}
    for path in find(data, AUDIO + SOFA):
        if len(parts := path.relative_to(data).parts) > 2 and parts[1] in ("train", "val"):
            sets.setdefault("/".join(parts[:2]), []).append(path)
    return {name: describe_files(paths) for name, paths in sets.items()}


def _check_length(path: Path, seconds: float) -> None:
    if not 0.1 <= seconds <= MAX_SECONDS:
        raise RtlocError(f"{path} must have a length of 0.1 to {MAX_SECONDS} s. Cut it, or remove it from the folder")


def check_sound(path: Path) -> None:
    """Refuse, from its header alone, a file that `read_sound` could not use."""
    with open_audio(path) as decoder:
        if decoder.seconds:
            _check_length(path, decoder.seconds)


def read_sound(path: Path) -> Floats:
    """A file's first channel at 16 kHz. The array is shared: do not write to it."""
    status = path.stat()
    return _read_version(path, status.st_ino, status.st_ctime_ns, status.st_mtime_ns)


@lru_cache(maxsize=512)
def _read_version(path: Path, *version: int) -> Floats:
    """Read a sound. `version` is only part of the cache key, so that a changed file is read again."""
    pieces = []
    frames = 0
    with open_audio(path) as decoder:
        for piece in decoder.pieces():
            pieces.append(piece[:, 0].copy())
            if (frames := frames + len(piece)) > MAX_SECONDS * decoder.sample_rate:
                break
    _check_length(path, frames / decoder.sample_rate)
    sound = np.concatenate(pieces)
    if not sound.any() or not np.isfinite(sound).all():
        raise RtlocError(f"{path} is silent or holds samples that are not numbers. Remove it from the folder")
    return signal.resample_poly(sound, RATE, decoder.sample_rate).astype(np.float32)


def excerpt(sound: Floats, length: int, rng: np.random.Generator) -> Floats:
    """Cut a random stretch out of a sound, avoiding its silent parts. A sound that is too short is looped."""
    start = int(rng.integers(max(len(sound) - length, 0) + 1))
    if len(sound) > length and np.abs(sound[start : start + length]).max() < 0.03 * np.abs(sound[::8]).max():
        start = min(int(np.abs(sound).argmax()), len(sound) - length)
    return np.resize(sound[start : start + length], length).astype(np.float32)


def hop_power(sound: Floats) -> Floats:
    """The mean square of each whole hop of (samples,)."""
    return np.square(sound[: len(sound) // HOP * HOP]).reshape(-1, HOP).mean(axis=1)


def speaking(dry: Floats) -> np.ndarray:
    """For each hop of a clean utterance, whether it is within 25 dB of the utterance's loud parts."""
    power = hop_power(dry)
    return power > max(float(np.percentile(power, 95)) * 10**-2.5, 1e-20)


def hops_since(events: np.ndarray) -> Floats:
    """For each hop, how long ago `events` was last true; infinite before the first time."""
    hops = np.arange(len(events), dtype=float)
    return hops - np.maximum.accumulate(np.where(events, hops, -np.inf))


def bridged(speech: np.ndarray) -> np.ndarray:
    """Fill the gaps between words in a result of `speaking`."""
    return hops_since(speech) + hops_since(speech[::-1])[::-1] <= BRIDGE
