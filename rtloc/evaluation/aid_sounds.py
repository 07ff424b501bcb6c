"""What the hearing aid does to the sounds that it must leave alone: warnings, music and singing."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from rtloc.aid.hearing_aid import HearingAid
from rtloc.evaluation.aid import APART
from rtloc.evaluation.measures import Measure, ratio_of, run_measures, statistic
from rtloc.evaluation.quality import level_within
from rtloc.evaluation.runner import Row, Workers
from rtloc.evaluation.voices import Voice, standard_voices
from rtloc.grid import RATE, Floats
from rtloc.io.digest import describe_files
from rtloc.model.model import Model, ModelLike
from rtloc.scenes.corpus import is_held_out, read_sound
from rtloc.scenes.mixing import at_level
from rtloc.scenes.protocol import LEVEL, Protocol, draw_apart, draw_sound, draw_talk, place, sounds_in
from rtloc.scenes.voices import sung

_LENGTH = 6 * RATE
_WARNING_START = 3 * RATE // 2  # by then the aid is enhancing the talker
_HALF_SECOND = RATE // 2
_GAP = RATE // 4  # before a short recording repeats
_ONSET = 0.05  # of a recording's peak. What comes before that is cut
_DROP_DB = 6.0
_MOST_LOSS_DB = 3.0
_AUDIBLE = 1e-3  # of the loudest half second's power. Quieter ones are pauses, and are not counted


@dataclass(frozen=True)
class ProtectedSounds:
    """Recordings of warnings, and kinds of music or singing."""

    warnings: Sequence[Path]
    music: Mapping[str, Voice]

    @classmethod
    def standard(cls, data: Path, split: str) -> ProtectedSounds:
        """Those of a data folder, for "test" or "val". The classifier was trained on none of them."""
        voices = standard_voices(data, split)
        names: list[str] = ["instruments", "singing", "imitated singing"]
        music = {name: voices[name] for name in names if name in voices}
        mixes, maskers = data / "music" / "train", data / "maskers" / "train"
        if split == "test":
            return cls(sounds_in(data / "warnings" / "val"), music | {"songs": Voice(sounds_in(mixes / "song"))})
        held_out = filter(is_held_out, [*sounds_in(data / "warnings" / "train"), *sounds_in(maskers / "car_horn")])
        if games := list(filter(is_held_out, sounds_in(mixes / "game"))):
            songs = Voice(voices["imitated singing"].files, partial(_imitated_song, games))
            music |= {"game music": Voice(games), "imitated songs": songs}
        return cls([*held_out, *sounds_in(maskers / "clock_alarm")], music)


def _imitated_song(bands: Sequence[Path], speech: Floats, rng: np.random.Generator) -> Floats:
    """Turn speech into quick singing, over a piece of one of the `bands`."""
    voice = sung(speech, rng, quick=True)
    return at_level(voice, LEVEL) + at_level(draw_sound(bands, len(voice), rng)[0], LEVEL - rng.uniform(-3, 9))


@dataclass(frozen=True)
class _Job:
    protocol: Protocol
    sounds: ProtectedSounds
    model: Model

    def __call__(self, number: int) -> Row:
        count, is_music = divmod(number, 2)
        return self._music(count) if is_music else self._warning(count)

    def _aided(self, audio: Floats, held: float | None = None) -> Floats:
        """Return the output, without its delay."""
        aid = HearingAid(RATE, self.model, hold_azimuth=held, ceiling_dbfs=0, check_channels=False)
        delay = round(aid.latency * RATE)
        return aid.process(np.pad(audio, ((0, delay), (0, 0))))[delay:]

    def _warning(self, number: int) -> Row:
        rounds, which = divmod(number, len(self.sounds.warnings))
        rng = np.random.default_rng([self.protocol.seed, 17, number])
        *_, name, room = self.protocol.setting(rounds + which, 17)
        path = self.sounds.warnings[which]
        recording = read_sound(path)
        recording = recording[np.argmax(np.abs(recording) > _ONSET * np.abs(recording).max()) :]
        azimuth = float(rng.choice(room.azimuths))
        talker = place(draw_talk(self.protocol.speech, _LENGTH, rng), room, azimuth, 0, rng).T
        dry = np.resize(np.pad(recording, (0, _GAP)), _LENGTH - _WARNING_START)
        warning = place(dry, room, draw_apart(room.azimuths, [azimuth], APART, rng), 0, rng).T
        audio = talker + np.pad(warning, ((_WARNING_START, 0), (0, 0)))
        row: Row = {"trial": "warning", "room": name, "file": path.name}
        for case, held in (("following", None), ("holding", azimuth)):
            out = self._aided(audio, held)[_WARNING_START:]
            row[case] = round(-level_within(warning[_HALF_SECOND:], out[_HALF_SECOND:]), 2)
        return row

    def _music(self, number: int) -> Row:
        count, which = divmod(number, len(self.sounds.music))
        trial, kind = list(self.sounds.music.items())[which]
        rng = np.random.default_rng([self.protocol.seed, 18, number])
        *_, name, room = self.protocol.setting(count, 18)
        dry = draw_talk(kind.files, _LENGTH, rng)
        audio = place(kind.imitate(dry, rng) if kind.imitate else dry, room, float(rng.choice(room.azimuths)), 0, rng).T
        whole = len(audio) // _HALF_SECOND * _HALF_SECOND
        before, after = (np.square(x[:whole]).reshape(-1, 2 * _HALF_SECOND).sum(1) for x in (audio, self._aided(audio)))
        counted = before > _AUDIBLE * before.max()
        dropped = counted & (after < before * 10 ** (-_DROP_DB / 10))
        return {"trial": trial, "room": name, "half_seconds": int(counted.sum()), "dropped": int(dropped.sum())}


def _percent_passed(losses: Floats) -> float:
    return 100 * float(np.mean(losses <= _MOST_LOSS_DB))


def evaluate_aid_on_sounds(
    protocol: Protocol,
    sounds: ProtectedSounds,
    output: str | os.PathLike[str],
    scenes: int = 300,
    model: ModelLike = None,
    workers: Workers | None = None,
) -> list[Row]:
    """Play warnings beside a talker, and music alone, in the protocol's rooms. Returns the rows of summary.csv."""
    job = _Job(replace(protocol, maskers={"none": protocol.speech}, ratios=(0,)), sounds, Model.load(model))
    measures: list[Measure] = [
        (f"warnings, {case}: {title}", "warning", statistic(function, case))
        for case in ("following", "holding")
        for title, function in (("median loss (dB)", np.median), (f"within {_MOST_LOSS_DB:g} dB (%)", _percent_passed))
    ]
    dropped = ratio_of("dropped", "half_seconds")
    measures += [(f"{name}: half seconds that drop by {_DROP_DB:g} dB (%)", name, dropped) for name in sounds.music]
    files = [describe_files(each) for each in (sounds.warnings, *(kind.files for kind in sounds.music.values()))]
    identity = {"measure": "aid-sounds", "model": job.model.identity, "sounds": files}
    return run_measures(job, protocol.identity | identity, measures, scenes, output, workers)
