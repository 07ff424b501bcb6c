"""The sound classifier's training scenes: talk, music, singing, noise and warnings, alone and over each other."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

import numpy as np
from scipy import signal

from rtloc.aid.classifier import FRAME_HOPS, MUSIC_ALONE, OUTPUTS, TALK, WARNING, features_of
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
from rtloc.training.sounds import Bank, Sounds, at_speed, is_instrument, training_groups

_HOPS = 600
_LENGTH = _HOPS * HOP
_LARGEST_ITD = 0.0005 * RATE  # by which a turn changes it, in samples
# Categories of maskers/train.
_WARNINGS = ("car_horn",)
_WITH_SOME_WARNINGS = ("bicycle", "door", "electronic")
_MUSIC = ("music", "drum_loops", "electric_guitar_chords")

# A sound need not be recognised in its first hops. After it, neither answer is wrong until it has clearly ended.
_RECOGNITION_HOPS = 12
_ENDED_HOPS = 80
_WARNING_ENDED_HOPS = 200  # its pattern may have long pauses

type Example = tuple[Floats, Floats]
"""Features (frames, features, filters), and labels (frames, outputs, 2): the truth, and its weight in the loss."""


@dataclass(frozen=True)
class ClassifiedSounds:
    """The training sounds, sorted into the classes that the classifier tells apart."""

    sounds: Sounds
    """Its maskers hold no warning and no music."""
    warnings: Bank | None
    music: Bank | None

    @classmethod
    def read(cls, data: Path, sounds: Sounds, work: Path, report: Report) -> ClassifiedSounds:
        """Sort a data folder's sounds. Some warnings and some music are held out for validation."""
        maskers = by_subfolder(data / "maskers" / "train")
        warnings = training_groups(data, "warnings") | {name: maskers.get(name, []) for name in _WARNINGS}
        music = {name: maskers.get(name, []) for name in _MUSIC}
        music["game"] = [path for path in training_groups(data, "music").get("game", []) if not is_held_out(path)]
        not_noises = (*LEFT_OUT, *_WARNINGS, *_WITH_SOME_WARNINGS, *_MUSIC, *filter(is_instrument, maskers))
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

    def accompaniment(self, rng: np.random.Generator, mixes: float) -> Floats:
        """Draw music without a voice: with probability `mixes` a whole mix, and else one instrument."""
        bank = self.music if rng.random() < mixes else self.sounds.instruments
        if not bank or rng.random() < 0.06:
            return synthesis.notes(rng, _LENGTH)
        sound = excerpt(at_speed(bank.draw(rng, evenness=0.5), rng.integers(60, 160)), _LENGTH, rng)
        return synthesis.equalise(sound, rng, 3, rng.normal(0, 1.5))

    def singing(self, rng: np.random.Generator) -> Floats:
        """Draw a singer: recorded phrases, a tune of recorded notes, or imitated singing."""
        recordings, speech = self.sounds.singing, self.sounds.speech
        kind = rng.choice(["phrases", "notes", "imitated"], p=[0.25, 0.1, 0.65]) if recordings else "imitated"
        percent = rng.integers(65, 170)
        quick = rng.random() < 0.4
        parts: list[Floats] = []
        while sum(map(len, parts)) < _LENGTH:
            if recordings and kind == "phrases":
                part = at_speed(max((recordings.draw(rng) for _ in range(12)), key=len), percent)
            elif recordings and kind == "notes":
                part = at_speed(recordings.draw(rng), percent)[: int(rng.uniform(0.25, 1.2) * RATE)]
                part *= np.minimum(np.arange(len(part))[::-1] / (0.03 * RATE), 1)
            else:
                part = voices.sung(speech.draw(rng) if speech else synthesis.syllables(rng, 3 * RATE), rng, quick)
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


def _with_turn(sound: Floats, rng: np.random.Generator) -> Floats:
    """Imitate a turn of the head in a sound (2, samples), by a change in its ITD and its ILD."""
    time = np.arange(_LENGTH)
    turned = ((time - rng.uniform(0, _LENGTH)) / (RATE * rng.uniform(0.2, 1.5))).clip(0, 1) * rng.uniform(-1, 1)
    delay = np.round(4 * _LARGEST_ITD * turned).astype(int)  # in quarters of a sample
    left = signal.resample_poly(sound[0], 4, 1)[(4 * time - delay).clip(0, 4 * _LENGTH - 1)]
    return np.array([left * 1.5**-turned, sound[1] * 1.5**turned])


@dataclass(frozen=True)
class _Stage:
    """Places a scene's sounds in its room."""

    room: SimulatedRoom
    rng: np.random.Generator

    def heard(self, dry: Floats, decibels: float, azimuth: float | None = None) -> Floats:
        """Return what the ears hear of a sound, which stands at a random azimuth unless one is given."""
        share = max(np.count_nonzero(dry[::HOP]) / _HOPS, 0.1)  # so that the level is that of the sounding part
        impulse = self.room.impulse(self.rng.uniform(-180, 180) if azimuth is None else azimuth, self.rng)
        return at_level(convolve(dry, impulse), LEVEL + decibels) * share**0.5

    def song(self, sources: ClassifiedSounds, decibels: float) -> tuple[Floats, Floats]:
        """Return a song, dry and as it is heard: from one loudspeaker, from two, or with the singer apart."""
        rng = self.rng
        staging = rng.choice(["no band", "one loudspeaker", "stereo", "apart"], p=[0.3, 0.48, 0.15, 0.07])
        # From the band's own loudspeaker, even spoken words are part of the music.
        is_spoken = staging == "one loudspeaker" and rng.random() < 0.3
        voice = at_level(_for_a_while((sources.talk if is_spoken else sources.singing)(rng), rng, 0.3), LEVEL)
        if staging == "no band":
            return voice, self.heard(voice, decibels)
        if rng.random() < 0.4:  # a studio's reverberation
            voice = at_level(convolve(voice, SimulatedRoom.draw(self.room.head, rng, 0).impulse(0, rng))[0], LEVEL)
        band_db = rng.uniform(-7 if is_spoken else -12, 4)
        band = at_level(sources.accompaniment(rng, 0.8), LEVEL + band_db)
        if staging == "one loudspeaker":
            return voice + band, self.heard(voice + band, decibels)
        if staging == "apart":
            return voice + band, self.heard(voice, decibels) + self.heard(band, decibels + band_db)
        channels = voice + band, voice + rng.uniform(0.5, 1) * np.roll(band, rng.integers(HOP))
        azimuths = rng.uniform(-90, 90) + rng.uniform(10, 35) * np.array([1, -1])
        left, right = (self.heard(dry, decibels - 3, azimuth) for dry, azimuth in zip(channels, azimuths, strict=True))
        return voice + band, left + right

    def crowd(self, sounds: Sounds, decibels: float) -> Floats:
        """Return the sound of two groups of talkers, who are farther away than the other sounds."""
        rng = self.rng
        count = int(synthesis.log_uniform(rng, 1, 13))
        far = _Stage(self.room.farther(rng.uniform(0, 12)), rng)
        groups = ([sounds.chatter(rng, _LENGTH) * rng.lognormal(0, 0.3) for _ in range(count)] for _ in range(2))
        return np.sum([far.heard(np.sum(group, axis=0), decibels) for group in groups], axis=0)


def draw_example(heads: Sequence[Head], sources: ClassifiedSounds, seed: Sequence[int], number: int) -> Example:
    """Make a scene of 6 s."""
    rng = np.random.default_rng([*seed, number])
    is_bare = rng.random() < 0.06
    head = Head.bare(synthesis.log_uniform(rng, 0.04, 0.25)) if is_bare else heads[int(rng.integers(len(heads)))]
    stage = _Stage(SimulatedRoom.draw(head, rng, harsh=0.15), rng)
    sounds = replace(sources.sounds, instruments=None)
    silence = np.zeros(_LENGTH, np.float32)

    noise = synthesis.coloured_noise(rng, (2, _LENGTH))
    mixture = at_level(noise, LEVEL - rng.uniform(*((25, 70) if rng.random() < 0.8 else (-3, 25))))
    talk = warning = music = silence
    if rng.random() < 0.5:
        talk = _for_a_while(sources.talk(rng), rng, 0.5)
        mixture += stage.heard(talk, 0)
    if has_warning := rng.random() < 0.25:
        warning = _for_a_while(sources.warning(rng), rng, 0.65)
        mixture += stage.heard(warning, rng.uniform(-7, 12))

    background = rng.choice(["none", "masker", "music", "song", "crowd"], p=[0.06, 0.25, 0.33, 0.24, 0.12])
    decibels = rng.uniform(-18, 2) if has_warning else rng.uniform(-12, 9)
    if background == "masker":
        if sounds.places and rng.random() < 0.15:
            dry = excerpt(sounds.places.draw(rng), _LENGTH, rng)
        else:
            dry = sounds.masker(rng, _LENGTH)
        mixture += stage.heard(_for_a_while(dry, rng, 0.15), decibels)
    elif background == "music":
        music = _for_a_while(sources.accompaniment(rng, 0.3), rng, 0.15)
        mixture += stage.heard(music, decibels)
    elif background == "song":
        music, heard = stage.song(sources, decibels)
        mixture += heard
    elif background == "crowd":
        mixture += stage.crowd(sounds, decibels)
    if rng.random() < 0.15:
        mixture = _with_turn(mixture, rng)

    labels = np.empty((_HOPS, OUTPUTS, 2), np.float32)
    labels[:, TALK] = _label(talk, _ENDED_HOPS)
    labels[:, WARNING] = _label(warning, _WARNING_ENDED_HOPS)
    labels[:, MUSIC_ALONE] = _label(music, _ENDED_HOPS)
    truth, weight = labels.T  # each is (outputs, hops)
    if background == "crowd":  # a crowd's murmur is talk too
        truth[TALK] = 1
        weight[TALK] = np.arange(_HOPS) > HOPS_PER_SECOND / 2
    weight[MUSIC_ALONE] = np.where(truth[TALK] + truth[MUSIC_ALONE], weight[TALK], 1) * weight[MUSIC_ALONE]
    truth[MUSIC_ALONE] *= 1 - truth[TALK]
    weight[[TALK, MUSIC_ALONE]] *= np.where(truth[WARNING], 0.2, 1)  # the aid has no use for them during a warning
    return features_of(coloured_by_device(mixture, rng)).astype(np.float16), labels[FRAME_HOPS - 1 :: FRAME_HOPS]
