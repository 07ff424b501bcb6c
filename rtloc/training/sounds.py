"""The training voices, maskers and ambience, decoded once, and the variations drawn from them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path

import numpy as np
from scipy import signal

from rtloc.grid import RATE, Floats
from rtloc.io.output import new_file
from rtloc.progress import Report
from rtloc.scenes import synthesis, voices
from rtloc.scenes.corpus import by_subfolder, excerpt, is_held_out, read_sound
from rtloc.scenes.protocol import LEFT_OUT

# One for each kind of masker. The first kind is a recording, and is synthesized only if there are no recordings.
_SYNTHESIZERS = (
    synthesis.coloured_noise,
    synthesis.coloured_noise,
    synthesis.modulated_noise,
    synthesis.notes,
    synthesis.calls,
)
_OTHER_VOICES = 0.32  # the share of sentences that are not an adult's ordinary speech
_OTHER_VOICE_ODDS = {
    "recorded speech": 0.44,
    "recorded singing": 0.12,
    "imitated singing": 0.13,
    "imitated whisper": 0.26,
    "imitated shout": 0.05,
}
_IMITATIONS = {"imitated singing": voices.sung, "imitated whisper": voices.whispered, "imitated shout": voices.shouted}
_PLACE_LENGTH = 12 * RATE


class Bank:
    """Groups of sounds. They are decoded into one cache file, which is memory-mapped."""

    def __init__(self, named_groups: Mapping[str, Sequence[Path]], cache: Path, report: Report) -> None:
        groups = [paths for paths in named_groups.values() if paths]
        paths = [path for group in groups for path in group]
        index = cache.with_suffix(".index.npy")
        if not index.exists():
            sounds = []
            for number, path in enumerate(paths):
                sound = read_sound(path)
                sounds.append((sound / np.abs(sound).max()).astype(np.float16))
                report(f"Reading {cache.stem}", number + 1, len(paths))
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


def training_groups(data: Path, kind: str) -> dict[str, list[Path]]:
    """Return the training files of one of a data folder's optional kinds of sound, by their subfolder."""
    return by_subfolder(data / kind / "train") if (data / kind / "train").is_dir() else {}


def is_instrument(category: str) -> bool:
    """Return whether a category of maskers is that of one musical instrument."""
    return category.startswith("solo_")


def at_speed(sound: Floats, percent: int | np.integer) -> Floats:
    """Play a sound faster or slower, which changes its pitch too."""
    return signal.resample_poly(sound, 20, percent // 5).astype(np.float32)


@dataclass(frozen=True)
class Sounds:
    """Where training scenes get their dry sounds. Without banks, everything is synthesized."""

    speech: Bank | None = None
    maskers: Bank | None = None
    voices: Bank | None = None
    """Children, whispers and others who are not adults reading aloud."""
    singing: Bank | None = None
    instruments: Bank | None = None
    """They are among the maskers too, but are drawn more often, since they are the most like singing."""
    places: Bank | None = None

    @classmethod
    def read(cls, data: Path, speech: Bank, work: Path, report: Report) -> Sounds:
        """Take all training sounds of a data folder. Only its speech and its maskers are required."""

        def kept(paths: list[Path]) -> list[Path]:
            return [path for path in paths if not is_held_out(path)]

        maskers = {
            name: paths for name, paths in by_subfolder(data / "maskers" / "train").items() if name not in LEFT_OUT
        }
        maskers |= {
            "warnings": [*chain(*training_groups(data, "warnings").values())],
            "game music": training_groups(data, "music").get("game", []),
        }
        other_voices = training_groups(data, "voices")
        other_voices["children"] = kept(other_voices.get("children", []))
        banks = {
            "singing": {"singing": other_voices.pop("singing", [])},
            "voices": other_voices,
            "maskers": maskers,
            "instruments": {name: paths for name, paths in maskers.items() if is_instrument(name)},
            "places": {name: kept(paths) for name, paths in training_groups(data, "ambience").items()},
        }
        return cls(
            speech,
            **{name: Bank(each, work / f"{name}.npy", report) for name, each in banks.items() if any(each.values())},
        )

    def utterance(self, rng: np.random.Generator, sings: bool = True) -> Floats:
        """Draw a sentence. Some are resampled or equalised, to imitate another voice or another microphone."""
        if self.speech is None:
            return synthesis.syllables(rng, 3 * RATE)
        if self.voices and rng.random() < _OTHER_VOICES:
            sound = self._other_voice(self.speech, self.voices, sings, rng)
        else:
            sound = self.speech.draw(rng)
        if rng.random() < 0.3:
            sound = at_speed(sound, rng.integers(85, 125))
        return synthesis.equalise(sound, rng, 3, rng.normal(0, 1)) if rng.random() < 0.4 else sound

    def _other_voice(self, speech: Bank, others: Bank, sings: bool, rng: np.random.Generator) -> Floats:
        kind = rng.choice([*_OTHER_VOICE_ODDS], p=[*_OTHER_VOICE_ODDS.values()])
        if kind == "recorded speech" or (kind.endswith("singing") and not sings):
            return others.draw(rng, evenness=0.35)
        if kind != "recorded singing":
            return _IMITATIONS[kind](speech.draw(rng), rng)
        if not self.singing:  # the data folder has no recordings of it
            return voices.sung(speech.draw(rng), rng)
        song = max((self.singing.draw(rng) for _ in range(3)), key=len)  # most recordings are of a single note
        return at_speed(song, rng.integers(60, 150))

    def chatter(self, rng: np.random.Generator, length: int) -> Floats:
        """Draw `length` samples of one voice in a crowd: sentence after sentence, from the middle of the first."""
        if self.speech is None:
            return synthesis.syllables(rng, length)
        sound = np.zeros(length, np.float32)
        start = -int(rng.uniform(0, 1) * RATE)
        while start < length:
            sentence = (self.voices if self.voices and rng.random() < 0.1 else self.speech).draw(rng)
            part = sentence[max(-start, 0) : length - start] / sentence.std()
            sound[max(start, 0) :][: len(part)] = part
            start += len(sentence) + int(rng.choice([0, 0.5]) * rng.exponential(RATE))
        return sound

    def masker(self, rng: np.random.Generator, length: int) -> Floats:
        """Draw `length` samples of a sound that is not a voice."""
        kind = rng.choice(len(_SYNTHESIZERS), p=[0.5, 0.17, 0.22, 0.05, 0.06])
        if kind == 0 and self.maskers:
            bank = self.instruments if self.instruments and rng.random() < 0.35 else self.maskers
            sound = bank.draw(rng, evenness=0.7)
            sound = excerpt(at_speed(sound, rng.integers(50, 160)) if rng.random() < 0.6 else sound, length, rng)
            return synthesis.equalise(sound, rng, 4, rng.normal(-1, 2)) if rng.random() < 0.6 else sound
        return _SYNTHESIZERS[kind](rng, length)

    def ambience(self, rng: np.random.Generator) -> Floats:
        """Draw a recording of a place. Few have people in them, so half get distant voices, and some get clatter."""
        recorded = self.places.draw(rng, evenness=0.7) if self.places else synthesis.coloured_noise(rng, _PLACE_LENGTH)
        sound = excerpt(at_speed(recorded, rng.integers(70, 140)), _PLACE_LENGTH, rng)
        sound /= sound.std() + 1e-9
        if rng.random() < 0.55:
            count = int(synthesis.log_uniform(rng, 3, 14))
            murmur = np.sum([self.chatter(rng, _PLACE_LENGTH) * rng.lognormal(0, 0.5) for _ in range(count)], axis=0)
            decay = np.exp(-6.91 * np.arange(RATE // 2) / (RATE * rng.uniform(0.3, 1.2)))
            impulse = rng.standard_normal(len(decay)) * decay
            impulse[0] = np.linalg.norm(impulse) * rng.uniform(0, 1)
            murmur = signal.fftconvolve(murmur, impulse.astype(np.float32))[:_PLACE_LENGTH]
            sound += murmur * np.float32(10 ** rng.uniform(-0.3, 0.8) / (murmur.std() + 1e-9))
        if rng.random() < 0.3:
            clatter = self.masker(rng, _PLACE_LENGTH)
            sound += clatter * np.float32(rng.uniform(0.1, 0.7) * sound.std() / (clatter.std() + 1e-9))
        return synthesis.equalise(sound, rng, 3, rng.normal(-0.5, 1.5))
