"""The hearing aid's benefit among many people: in a crowd, in real places, and with four microphones."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import signal

from rtloc.aid.hearing_aid import HearingAid
from rtloc.evaluation.aid import SETTLING_FRAMES, scored
from rtloc.evaluation.measures import Measure, run_measures, statistic
from rtloc.evaluation.runner import Row, Workers
from rtloc.geometry.known_devices import BEHIND_THE_EAR
from rtloc.grid import RATE, Floats
from rtloc.io.digest import digest
from rtloc.model.model import Model, ModelLike
from rtloc.scenes.crowd import CrowdScene, crowd_scene
from rtloc.scenes.hearing_aids import INTERFERERS, draw_aids_scene
from rtloc.scenes.mixing import at_level
from rtloc.scenes.places import Places
from rtloc.scenes.protocol import LEVEL, Protocol, draw_talk
from rtloc.scenes.rooms import Room

_TRIALS = ("crowd", "real places", "crowd", *INTERFERERS, "crowd")  # they take turns
_CROWD_START = 3 * RATE // 2  # of the scores, which is 0.5 s after the talker's
_OWN_VOICE_FRAMES = 3 * RATE  # the wearer talks for this long, and then the partner
_OWN_VOICE_DB = 12.0  # over the partner's


@dataclass(frozen=True)
class _Job:
    protocol: Protocol
    places: Places
    aids: Sequence[Room]
    model: Model

    def __call__(self, number: int) -> Row:
        rounds, place = divmod(number, len(_TRIALS))
        trial = _TRIALS[place]
        count = rounds * _TRIALS.count(trial) + _TRIALS[:place].count(trial)
        if trial == "crowd":
            return {"trial": trial} | self._crowd(count)
        if trial == "real places":
            talker, noise, _, name = self.places.scene(count)
            return {"trial": trial, "masker_file": name} | self._scores("following", talker, talker + noise)
        rng = np.random.default_rng([self.protocol.seed, 15, number])
        ratio = self.protocol.ratios[count % len(self.protocol.ratios)]
        aids = self.aids[int(rng.integers(len(self.aids)))]
        talker, others = draw_aids_scene(aids, self.protocol.speech, INTERFERERS[trial], ratio, rng)
        scores = self._scores("holding", talker, talker + others, hold_azimuth=0, microphones=BEHIND_THE_EAR)
        return {"trial": trial, "ratio": ratio} | scores

    def _scores(self, case: str, talker: Floats, audio: Floats, start: int = SETTLING_FRAMES, **options: Any) -> Row:
        aid = HearingAid(RATE, self.model, ceiling_dbfs=0, check_channels=False, **options)
        target, before, after = (each[start - SETTLING_FRAMES :, :2] for each in (talker, audio, aid.process(audio)))
        ((_, scores),) = scored(target, before, {case: after}, round(aid.latency * RATE))
        return {f"{case}: {name}": round(float(scores[name]), 4) for name in ("sdr_gain", "stoi_gain", "talker_db")}

    def _crowd(self, number: int) -> Row:
        scene, ratio, name = crowd_scene(self.protocol, number)
        talker, audio = scene.talker.T, (scene.talker + scene.crowd).T
        row: Row = {"room": name, "ratio": ratio} | self._scores("following", talker, audio, _CROWD_START)
        row |= self._scores("holding", talker, audio, _CROWD_START, hold_azimuth=scene.azimuth)
        return row | self._own_voice(scene, np.random.default_rng([self.protocol.seed, 16, number]))

    def _own_voice(self, scene: CrowdScene, rng: np.random.Generator) -> Row:
        """Score the partner's answer after the wearer's own voice, and the same answer after no voice."""
        partner = scene.talker.T.copy()
        partner[:_OWN_VOICE_FRAMES] = 0
        dull = signal.lfilter([1], [1, -0.5], draw_talk(self.protocol.speech, _OWN_VOICE_FRAMES, rng))
        own_voice = np.pad(at_level(dull, LEVEL + _OWN_VOICE_DB), (0, len(partner) - len(dull)))[:, None]
        audio = partner + scene.crowd.T
        after_nobody = self._scores("after nobody", partner, audio, _OWN_VOICE_FRAMES)
        return after_nobody | self._scores("after the wearer", partner, audio + own_voice, _OWN_VOICE_FRAMES)


def _gains(trial: str, case: str) -> list[Measure]:
    return [
        (f"{trial}, {case}: {title}", trial, statistic(function, f"{case}: {column}"))
        for title, column, function in (
            ("SDR gain (dB)", "sdr_gain", np.mean),
            ("STOI gain", "stoi_gain", np.mean),
            ("lowest STOI gain", "stoi_gain", np.min),
            ("the talker's level (dB)", "talker_db", np.mean),
        )
    ]


def evaluate_aid_in_crowds(
    protocol: Protocol,
    places: Places,
    aids: Sequence[Room],
    output: str | os.PathLike[str],
    scenes: int = 288,
    model: ModelLike = None,
    workers: Workers | None = None,
) -> list[Row]:
    """Score the aid in the protocol's crowds, in `places`, and on four-channel `aids`. Returns summary.csv's rows."""
    job = _Job(protocol, places, aids, Model.load(model))
    cases = [("crowd", case) for case in ("following", "holding", "after nobody", "after the wearer")]
    cases += [("real places", "following"), *((trial, "holding") for trial in INTERFERERS)]
    responses = digest(*(each.impulse(0, np.random.default_rng(0)).tobytes() for each in aids))
    identity = {"measure": "aid-crowds", "model": job.model.identity, "places": places.identity, "aids": responses}
    measures = [measure for case in cases for measure in _gains(*case)]
    return run_measures(job, protocol.identity | identity, measures, scenes, output, workers)
