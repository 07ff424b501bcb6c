"""The sound classifier's training scenes: talk, music, singing, noise and warnings, alone and over each other."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

import numpy as np

from rtloc.aid.classifier import FRAME_HOPS, features_of
from rtloc.grid import HOP, HOPS_PER_SECOND, RATE, Floats
from rtloc.progress import Report
from rtloc.scenes import synthesis, voices
from rtloc.scenes.corpus import bridged, by_subfolder, excerpt, hops_since, is_held_out, speaking
from rtloc.scenes.devices import coloured_by_device
from rtloc.scenes.heads import Head
from rtloc.scenes.mixing import at_level
from rtloc.scenes.protocol import LEFT_OUT, LEVEL
from rtloc.scenes.rooms import SimulatedRoom, convolve
from rtloc.scenes.warning_sounds import made_warning
from rtloc.training.sounds import Bank, Sounds, at_speed, training_groups

_HOPS = 600
_LENGTH = _HOPS * HOP
# Categories of maskers/train.
_WARNINGS = ("car_horn",)
_WITH_SOME_WARNINGS = ("bicycle", "door", "electronic")
_MUSIC = ("music", "drum_loops", "electric_guitar_chords")

# A sound need not be recognised in its first hops. After it, neither answer is wrong until it has clearly ended.
_RECOGNITION_HOPS = 12
_ENDED_HOPS = (80, 200)  # for talk, and for a warning, whose pattern may have long pauses

type Example = tuple[Floats, Floats]
"""Features (frames, 2, filters), and labels (frames, 2 outputs, 2): the truth, and its weight in the loss."""


@dataclass(frozen=True)
class ClassifiedSounds:
    """The training sounds, sorted into the classes that the classifier tells apart."""

    sounds: Sounds
    """Its maskers hold no warning."""
    warnings: Bank | None
    music: Bank | None

    @classmethod
    def read(cls, data: Path, sounds: Sounds, work: Path, report: Report) -> ClassifiedSounds:
        """Sort a data folder's sounds. Some warnings and some music are held out for validation."""
        maskers = by_subfolder(data / "maskers" / "train")
        warnings = training_groups(data, "warnings") | {name: maskers.get(name, []) for name in _WARNINGS}
        music = {name: maskers.get(name, []) for name in _MUSIC}
        music["game"] = [path for path in training_groups(data, "music").get("game", []) if not is_held_out(path)]
        not_noises = (*LEFT_OUT, *_WARNINGS, *_WITH_SOME_WARNINGS)
        banks = {
            "noises": {name: paths for name, paths in maskers.items() if name not in not_noises},
            "warnings": {name: [path for path in each if not is_held_out(path)] for name, each in warnings.items()},
            "music": music,
        }
        noises, warning_bank, music_bank = (
            Bank(groups, work / f"{name}.npy", report) if [*chain(*groups.values())] else None
            for name, groups in banks.items()
        )
        return cls(replace(sounds, maskers=noises), warning_bank, music_bank)

    def warning(self, rng: np.random.Generator) -> Floats:
        """Draw a warning. A recording that is short repeats."""
        if not self.warnings or rng.random() < 0.55:
            return made_warning(rng, _LENGTH)
        sound = at_speed(self.warnings.draw(rng, evenness=0.7), rng.integers(70, 145))
        sound = excerpt(np.pad(sound, (0, int(rng.uniform(0, 0.7) * RATE))), _LENGTH, rng)
        return synthesis.equalise(sound, rng, 4, rng.normal(0, 1.5))

    def accompaniment(self, rng: np.random.Generator) -> Floats:
        """Draw music without a voice: a whole mix, or one instrument."""
        bank = self.music if rng.random() < 0.45 else self.sounds.instruments
        if not bank or rng.random() < 0.1:
            return synthesis.notes(rng, _LENGTH)
        sound = excerpt(at_speed(bank.draw(rng, evenness=0.5), rng.integers(60, 160)), _LENGTH, rng)
        return synthesis.equalise(sound, rng, 3, rng.normal(0, 1.5))

    def singing(self, rng: np.random.Generator) -> Floats:
        """Draw a singer: recorded phrases, a tune of recorded notes, or imitated singing."""
        recordings, speech = self.sounds.singing, self.sounds.speech
        kind = rng.choice(["phrases", "notes", "imitated"], p=[0.3, 0.15, 0.55]) if recordings else "imitated"
        percent = rng.integers(65, 170)
        parts: list[Floats] = []
        while sum(map(len, parts)) < _LENGTH:
            if recordings and kind == "phrases":
                part = at_speed(max((recordings.draw(rng) for _ in range(12)), key=len), percent)
            elif recordings and kind == "notes":
                part = at_speed(recordings.draw(rng), percent)[: int(rng.uniform(0.25, 1.2) * RATE)]
                part *= np.minimum(np.arange(len(part))[::-1] / (0.03 * RATE), 1)
            else:
                part = voices.sung(speech.draw(rng) if speech else synthesis.syllables(rng, 3 * RATE), rng)
            parts += [at_level(part, LEVEL), np.zeros(int(rng.exponential(0.1) * RATE), np.float32)]
        return synthesis.equalise(np.concatenate(parts)[:_LENGTH], rng, 3, rng.normal(0, 1.5))

    def talk(self, rng: np.random.Generator) -> Floats:
        """Draw sentence after sentence, with pauses."""
        parts: list[Floats] = []
        while sum(map(len, parts)) < _LENGTH:
            pause = np.zeros(int(rng.choice([0.1, 1.5]) * rng.random() * RATE), np.float32)
            parts += [at_level(self.sounds.utterance(rng, sings=False), LEVEL), pause]
        return np.concatenate(parts)[:_LENGTH]


def _for_a_while(sound: Floats, rng: np.random.Generator, late: float) -> Floats:
    """With probability `late`, let a sound start later than the scene. At times, let it stop before the scene does."""
    start = int(rng.uniform(0, 0.7 * _LENGTH)) if rng.random() < late else 0
    length = _LENGTH - start if rng.random() < 0.75 else int(rng.uniform(0.3, 1) * (_LENGTH - start))
    fade = np.minimum(np.arange(length, dtype=np.float32)[::-1] / HOP, 1)
    return np.pad(sound[:length] * fade, (start, _LENGTH - start - length))


def _label(dry: Floats, ended_hops: int) -> Floats:
    """Return (hops, 2) whether a sound is there, and the weight of that hop."""
    sounding = speaking(dry) & (np.abs(dry).reshape(_HOPS, HOP).max(axis=1) > 0.03 * np.abs(dry).max())
    sounding = bridged(sounding)
    since = hops_since(sounding)
    starts = sounding & np.r_[True, since[:-1] > ended_hops]
    is_clear = np.where(sounding, hops_since(starts) >= _RECOGNITION_HOPS, since > ended_hops)
    return np.column_stack([sounding, is_clear]).astype(np.float32)


def draw_example(heads: Sequence[Head], sources: ClassifiedSounds, seed: Sequence[int], number: int) -> Example:
    """Make a scene of 6 s."""
    rng = np.random.default_rng([*seed, number])
    room = SimulatedRoom.draw(heads[int(rng.integers(len(heads)))], rng, harsh=0.15)
    sounds = sources.sounds

    def heard(dry: Floats, decibels: float, room: SimulatedRoom = room) -> Floats:
        share = max(np.count_nonzero(dry[::HOP]) / _HOPS, 0.1)  # so that the level is that of the sounding part
        return at_level(convolve(dry, room.impulse(rng.uniform(-180, 180), rng)), LEVEL + decibels) * share**0.5

    def crowd(count: int) -> Floats:
        return np.sum([sounds.chatter(rng, _LENGTH) * rng.lognormal(0, 0.3) for _ in range(count)], axis=0)

    noise = synthesis.coloured_noise(rng, (2, _LENGTH))
    mixture = at_level(noise, LEVEL - rng.uniform(*((25, 70) if rng.random() < 0.75 else (3, 25))))
    has_talk = rng.random() < 0.5
    has_warning = rng.random() < 0.3
    talk = _for_a_while(sources.talk(rng), rng, 0.5) if has_talk else np.zeros(_LENGTH, np.float32)
    warning = _for_a_while(sources.warning(rng), rng, 0.65) if has_warning else np.zeros(_LENGTH, np.float32)
    labels = np.stack([_label(dry, hops) for dry, hops in zip((talk, warning), _ENDED_HOPS, strict=True)], axis=1)
    if has_talk:
        mixture += heard(talk, 0)
    if has_warning:
        mixture += heard(warning, rng.uniform(-7, 12))

    background = rng.choice(["none", "masker", "music", "song", "crowd"], p=[0.07, 0.34, 0.25, 0.19, 0.15])
    decibels = rng.uniform(-18, 2) if has_warning else rng.uniform(-14, 9)
    if background == "masker":
        if sounds.places and rng.random() < 0.15:
            dry = excerpt(sounds.places.draw(rng), _LENGTH, rng)
        else:
            dry = sounds.masker(rng, _LENGTH)
        mixture += heard(_for_a_while(dry, rng, 0.15), decibels)
    elif background == "music":
        mixture += heard(_for_a_while(sources.accompaniment(rng), rng, 0.15), decibels)
    elif background == "song":
        dry = at_level(_for_a_while(sources.singing(rng), rng, 0.3), LEVEL)
        if rng.random() < 0.55:
            dry = dry + at_level(sources.accompaniment(rng), LEVEL + rng.uniform(-12, 4))
        mixture += heard(dry, decibels)
    elif background == "crowd":
        count = int(synthesis.log_uniform(rng, 1, 13))
        far = replace(room, direct_to_reverberant=room.direct_to_reverberant - rng.uniform(0, 12))
        mixture += heard(crowd(count), decibels, far) + heard(crowd(count), decibels, far)
        labels[:, 0, 0] = 1  # a crowd's murmur is talk too
        labels[:, 0, 1] = np.arange(_HOPS) > HOPS_PER_SECOND / 2
    if has_warning:  # it may hide the talk, but the aid then has no use for that output
        labels[:, 0, 1] *= np.where(labels[:, 1, 0] > 0, 0.2, 1)
    return features_of(coloured_by_device(mixture, rng)).astype(np.float16), labels[FRAME_HOPS - 1 :: FRAME_HOPS]
