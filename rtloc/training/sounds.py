"""The training speech and maskers, decoded once, and the variations drawn from them."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from scipy import signal

from rtloc.grid import RATE, Floats
from rtloc.io.output import new_file
from rtloc.progress import Report
from rtloc.scenes import synthesis
from rtloc.scenes.corpus import by_subfolder, excerpt, read_sound

# One for each kind of masker. The first kind is a recording, and is synthesized only if there are no recordings.
_SYNTHESIZERS = (
    synthesis.coloured_noise,
    synthesis.coloured_noise,
    synthesis.modulated_noise,
    synthesis.notes,
    synthesis.calls,
)


class Bank:
    """A folder's sounds, grouped by subfolder. They are decoded into one cache file, which is memory-mapped."""

    def __init__(self, folder: Path, cache: Path, report: Report, without: tuple[str, ...] = ()) -> None:
        groups = [paths for name, paths in by_subfolder(folder).items() if name not in without]
        paths = [path for group in groups for path in group]
        index = cache.with_suffix(".index.npy")
        if not index.exists():
            sounds = []
            for number, path in enumerate(paths):
                sound = read_sound(path)
                sounds.append((sound / np.abs(sound).max()).astype(np.float16))
                report(f"Reading {folder.parent.name}", number + 1, len(paths))
            np.save(cache, np.concatenate(sounds))
            with new_file(index) as draft:
                np.save(draft, np.cumsum([0, *map(len, sounds)]))
        self._cache = cache
        self._edges = np.load(index)
        self.sizes = np.array([len(group) for group in groups])

    def __getstate__(self) -> dict[str, object]:
        # The samples are not pickled, because each worker maps the file itself.
        return {name: value for name, value in vars(self).items() if name != "_samples"}

    @cached_property
    def _samples(self) -> Floats:
        return np.asarray(np.load(self._cache, mmap_mode="r"))

    def draw(self, rng: np.random.Generator, evenness: float = 1.0) -> Floats:
        """Draw one sound. With `evenness` 1 all groups are equally likely, and with 0 all sounds are."""
        odds = self.sizes ** (1 - evenness)
        group = rng.choice(len(odds), p=odds / odds.sum())
        number = self.sizes[:group].sum() + rng.integers(self.sizes[group])
        return self._samples[self._edges[number] : self._edges[number + 1]].astype(np.float32)


def _at_speed(sound: Floats, percent: int | np.integer) -> Floats:
    return signal.resample_poly(sound, 20, percent // 5).astype(np.float32)


@dataclass(frozen=True)
class Sounds:
    """Where training scenes get their dry sounds. Without banks, everything is synthesized."""

    speech: Bank | None = None
    maskers: Bank | None = None

    def utterance(self, rng: np.random.Generator) -> Floats:
        """Draw a sentence. Some are resampled or equalised, to imitate another voice or another microphone."""
        if self.speech is None:
            return synthesis.syllables(rng, 3 * RATE)
        sound = self.speech.draw(rng)
        if rng.random() < 0.3:
            sound = _at_speed(sound, rng.integers(85, 125))
        return synthesis.equalise(sound, rng, 3, rng.normal(0, 1)) if rng.random() < 0.4 else sound

    def masker(self, rng: np.random.Generator, length: int) -> Floats:
        """Draw `length` samples of a sound that is not speech."""
        kind = rng.choice(len(_SYNTHESIZERS), p=[0.5, 0.17, 0.22, 0.05, 0.06])
        if kind == 0 and self.maskers:
            sound = self.maskers.draw(rng, evenness=0.7)
            sound = excerpt(_at_speed(sound, rng.integers(50, 160)) if rng.random() < 0.6 else sound, length, rng)
            return synthesis.equalise(sound, rng, 4, rng.normal(-1, 2)) if rng.random() < 0.6 else sound
        return _SYNTHESIZERS[kind](rng, length)
