"""The hearing aid's benefit, and what it does to a talker's interaural cues. The first second is not scored."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from rtloc.aid import enhancer
from rtloc.aid.controls import Audiogram, thresholds
from rtloc.aid.hearing_aid import HearingAid
from rtloc.errors import RtlocError
from rtloc.evaluation import aid_conditions, beamformers
from rtloc.evaluation.aid_conditions import Condition
from rtloc.evaluation.intelligibility import haspi, mbstoi
from rtloc.evaluation.quality import level_difference, level_within, mean_of, sdr, stoi, time_difference
from rtloc.evaluation.runner import Row, Workers, run, write_csv
from rtloc.extras import require
from rtloc.grid import RATE, Floats
from rtloc.localization.localizer import locate
from rtloc.model.model import Model, ModelLike
from rtloc.scenes.protocol import Protocol, Scene
from rtloc.scenes.rooms import Room

AID_RATIOS = (-5, 0, 5)
APART = 30.0  # the least angle between the talker and the masker, in degrees
MISAIM = 15.0  # in one case, the held azimuth misses the talker by this many degrees
SETTLING_FRAMES = RATE
_EXTRA_CASES_EVERY = 4  # one scene in this many is also run with a second talker, and with the talker alone


@dataclass(frozen=True)
class _Job:
    protocol: Protocol
    model: Model
    conditions: Mapping[str, Condition]
    listener: Floats | None

    def __call__(self, number: int) -> Row:
        scene = self.protocol.scene(number, APART)
        row = dict(scene.facts)
        if len(scene.dry) < 2 * SETTLING_FRAMES:
            raise RtlocError(f"{row['speech_file']} is too short to score the aid on. Use sentences of 2 s or more")
        for case, scores in self._compared(scene) if self.conditions else self._cases(number, scene):
            row |= {f"{case}: {name}": round(float(value), 4) for name, value in scores.items()}
        return row

    def _compared(self, scene: Scene) -> Iterator[tuple[str, Row]]:
        """Score each condition, and then each later one's difference from the first."""
        scores: dict[str, Row] = {}
        for name, condition in self.conditions.items():
            after, delay = aid_conditions.process(name, condition, self.model, scene.audio, scene.azimuth)
            scores |= scored(scene.target.T, scene.audio, {name: after}, delay, self.listener)
        yield from scores.items()
        (first, baseline), *others = scores.items()
        for name, each in others:
            yield f"{name} minus {first}", {measure: each[measure] - baseline[measure] for measure in each}

    def _cases(self, number: int, scene: Scene) -> Iterator[tuple[str, Row]]:
        aid = HearingAid(RATE, self.model, check_channels=False)
        delay = round(aid.latency * RATE)
        rng, *_, room = self.protocol.setting(number)

        def aided(audio: Floats, held: float | None = None) -> Floats:
            aid.hold_azimuth = held
            aid.reset()
            return aid.process(audio)

        outputs = {"aid": aided(scene.audio)} | _beamformed(scene, room, rng)
        yield from scored(scene.target.T, scene.audio, outputs, delay, self.listener)
        if number % _EXTRA_CASES_EVERY != number // _EXTRA_CASES_EVERY % _EXTRA_CASES_EVERY:
            return
        alone = scene.target.T
        after = aided(alone)
        unaided_azimuth, aided_azimuth = (
            locate(x[SETTLING_FRAMES:], RATE, self.model, check_channels=False).overall_azimuth for x in (alone, after)
        )
        for case, scores in scored(alone, alone, {"talker alone": after}, delay):
            without_gains = {name: x for name, x in scores.items() if "gain" not in name}
            yield case, without_gains | {"azimuth_error": abs(aided_azimuth - unaided_azimuth)}

        speech = self.protocol.speech
        others = speech if callable(speech) else [path for path in speech if path.name != scene.facts["speech_file"]]
        if not others:
            return
        two_talkers = replace(self.protocol, maskers=dict.fromkeys(self.protocol.maskers, others)).scene(number, APART)
        misaimed = float(np.clip(two_talkers.azimuth + rng.choice([-MISAIM, MISAIM]), -90, 90))
        followed = aided(two_talkers.audio)
        outputs = {
            "two talkers, following": followed,
            "two talkers, holding": aided(two_talkers.audio, two_talkers.azimuth),
            f"two talkers, holding {MISAIM:g} degrees off": aided(two_talkers.audio, misaimed),
        }
        yield from scored(two_talkers.target.T, two_talkers.audio, outputs, delay)
        outputs = {"two talkers, following: the other one": followed}
        yield from scored(two_talkers.masker.T, two_talkers.audio, outputs, delay)


def _beamformed(scene: Scene, room: Room, rng: np.random.Generator) -> dict[str, Floats]:
    """Run two reference beamformers. One looks ahead and assumes diffuse noise; the other knows the direction."""
    vectors = np.array([beamformers.steering_vector(room.impulse(azimuth, rng)) for azimuth in room.azimuths])
    diffuse_covariance = np.einsum("dfa,dfb->fab", vectors, vectors.conj())
    ahead, true = (vectors[np.abs(room.azimuths - azimuth).argmin()] for azimuth in (0, scene.azimuth))
    return {
        "forward beamformer": beamformers.beamform(scene.audio, ahead, diffuse_covariance),
        "beamformer given the direction": beamformers.beamform(
            scene.audio, true, beamformers.covariance_of(scene.audio)
        ),
    }


def scored(
    target: Floats, before: Floats, outputs: dict[str, Floats], delay: int, listener: Floats | None = None
) -> Iterator[tuple[str, Row]]:
    """Score each output, which is `delay` frames late, against the `target` in the sound `before` the aid."""
    reference = target[SETTLING_FRAMES : len(target) - delay]
    unaided_sdr = sdr(target[SETTLING_FRAMES:], before[SETTLING_FRAMES:])
    unaided_stoi = stoi(reference, before[SETTLING_FRAMES:][: len(reference)])
    for case, after in outputs.items():
        aligned = after[SETTLING_FRAMES + delay :]
        aided_stoi = stoi(reference, aligned)
        scores = {
            "sdr_gain": sdr(target[SETTLING_FRAMES:], after[SETTLING_FRAMES:]) - unaided_sdr,
            "stoi_gain": aided_stoi - unaided_stoi,
            "stoi": aided_stoi,
            "talker_db": level_within(reference, aligned),
            "itd_error_us": abs(time_difference(aligned) - time_difference(reference)),
            "ild_error_db": abs(level_difference(aligned) - level_difference(reference)),
        }
        if listener is not None:
            scores |= {"mbstoi": mbstoi(reference, aligned), "haspi": haspi(reference, aligned, listener)}
        yield case, scores


def _summarise(rows: Sequence[Row]) -> list[Row]:
    sets = {"all": rows, "reverberant": [row for row in rows if row["room"] != "anechoic"]}
    for key in ("room", "masker", "ratio"):
        for value in dict.fromkeys(row[key] for row in rows):
            sets[f"{value:g} dB" if key == "ratio" else value] = [row for row in rows if row[key] == value]
    table = []
    for column in dict.fromkeys(name for row in rows for name in row if ": " in name):
        case, _, measure = column.rpartition(": ")
        for group, among in sets.items():
            if values := [row[column] for row in among if column in row]:
                worst = max(values) if "error" in measure else min(values)
                head = {"case": case, "measure": measure, "group": group, "scenes": len(values)}
                table.append(head | mean_of("mean", values) | {"worst": worst})
    return table


def evaluate_aid(
    protocol: Protocol,
    output: str | os.PathLike[str],
    scenes: int = 360,
    model: ModelLike = None,
    workers: Workers | None = None,
    *,
    conditions: Mapping[str, Condition] | None = None,
    listener: Audiogram | None = None,
) -> list[Row]:
    """Score the aid and two reference beamformers, on sentences of over 2 s. Returns the rows of summary.csv.

    Args:
        conditions: by name, options of `HearingAid` or your own processors, which are scored in place of those. Each
            later one also gets its paired difference from the first.
        listener: an audiogram. It adds MBSTOI, and HASPI for that listener, which need the `clarity` extra.
    """
    loaded = Model.load(model)
    folder = Path(output)
    if not conditions:
        enhancer.SPEC.require(loaded, "the hearing aid")
    hearing = None if listener is None else thresholds(listener)
    if hearing is not None:
        require("clarity")
    identity = protocol.identity | {"measure": "aid", "model": loaded.identity}
    identity["conditions"] = [
        [name, aid_conditions.describe(name, each, loaded)] for name, each in (conditions or {}).items()
    ]
    identity["listener"] = None if hearing is None else hearing.tolist()
    job = _Job(protocol, loaded, conditions or {}, hearing)
    summary = _summarise(run(job, identity, scenes, folder, workers or Workers()))
    write_csv(summary, folder / "summary.csv")
    return summary
