"""The hearing aid's benefit, and what it does to a talker's interaural cues. The first second is not scored."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from rtloc.aid import enhancer
from rtloc.aid.hearing_aid import HearingAid
from rtloc.errors import RtlocError
from rtloc.evaluation import beamformers
from rtloc.evaluation.quality import level_difference, mean_of, sdr, stoi, time_difference
from rtloc.evaluation.runner import Row, Workers, run, write_csv
from rtloc.grid import RATE, Floats
from rtloc.localization.localizer import locate
from rtloc.model.model import Model, ModelLike
from rtloc.scenes.protocol import Protocol, Scene
from rtloc.scenes.rooms import Room

AID_RATIOS = (-5, 0, 5)
APART = 30.0  # the least degrees between the talker and the masker
MISAIM = 15.0  # degrees by which one case holds beside the talker
_SETTLING = RATE
_COMPETING = 4  # one scene in so many also has the cases with a second talker, and with a talker alone


@dataclass(frozen=True)
class _Job:
    protocol: Protocol
    model: Model

    def __call__(self, number: int) -> Row:
        scene = self.protocol.scene(number, APART)
        row = dict(scene.facts)
        if len(scene.dry) < 2 * _SETTLING:
            raise RtlocError(f"{row['speech_file']} is too short to score the aid on. Use sentences of 2 s or more")
        for case, scores in self._cases(number, scene):
            row |= {f"{case}: {name}": round(float(value), 4) for name, value in scores.items()}
        return row

    def _cases(self, number: int, scene: Scene) -> Iterator[tuple[str, Row]]:
        aid = HearingAid(RATE, self.model, check_channels=False)
        delay = round(aid.latency * RATE)
        (rng, *_, room) = self.protocol.setting(number)

        def aided(audio: Floats, held: float | None = None) -> Floats:
            aid.hold_azimuth = held
            aid.reset()
            return aid.process(audio)

        outputs = {"aid": aided(scene.audio)} | _beamformed(scene, room, rng)
        yield from _scored(scene.target.T, scene.audio, outputs, delay)
        if number % _COMPETING != number // _COMPETING % _COMPETING:
            return
        alone = scene.target.T
        after = aided(alone)
        was, now = (
            locate(x[_SETTLING:], RATE, self.model, check_channels=False).overall_azimuth for x in (alone, after)
        )
        for case, scores in _scored(alone, alone, {"talker alone": after}, delay):
            yield (
                case,
                {name: x for name, x in scores.items() if "gain" not in name} | {"azimuth_error": abs(now - was)},
            )

        speech = self.protocol.speech
        others = speech if callable(speech) else [path for path in speech if path.name != scene.facts["speech_file"]]
        if not others:
            return
        talk = replace(self.protocol, maskers=dict.fromkeys(self.protocol.maskers, others)).scene(number, APART)
        off = float(np.clip(talk.azimuth + rng.choice([-MISAIM, MISAIM]), -90, 90))
        followed = aided(talk.audio)
        outputs = {"two talkers, following": followed, "two talkers, holding": aided(talk.audio, talk.azimuth)}
        outputs[f"two talkers, holding {MISAIM:g} degrees off"] = aided(talk.audio, off)
        yield from _scored(talk.target.T, talk.audio, outputs, delay)
        yield from _scored(talk.masker.T, talk.audio, {"two talkers, following: the other one": followed}, delay)


def _beamformed(scene: Scene, room: Room, rng: np.random.Generator) -> dict[str, Floats]:
    """Run two reference beamformers. One looks ahead and assumes diffuse noise; the other knows the direction."""
    vectors = np.array([beamformers.steering_vector(room.impulse(azimuth, rng)) for azimuth in room.azimuths])
    around = np.einsum("dfa,dfb->fab", vectors, vectors.conj())
    ahead, true = (vectors[np.abs(room.azimuths - azimuth).argmin()] for azimuth in (0, scene.azimuth))
    return {
        "forward beamformer": beamformers.beamform(scene.audio, ahead, around),
        "beamformer given the direction": beamformers.beamform(
            scene.audio, true, beamformers.covariance_of(scene.audio)
        ),
    }


def _scored(target: Floats, before: Floats, outputs: dict[str, Floats], delay: int) -> Iterator[tuple[str, Row]]:
    reference = target[_SETTLING : len(target) - delay]
    unaided = sdr(target[_SETTLING:], before[_SETTLING:]), stoi(reference, before[_SETTLING:][: len(reference)])
    for case, after in outputs.items():
        aligned = after[_SETTLING + delay :]
        clarity = stoi(reference, aligned)
        yield (
            case,
            {
                "sdr_gain": sdr(target[_SETTLING:], after[_SETTLING:]) - unaided[0],
                "stoi_gain": clarity - unaided[1],
                "stoi": clarity,
                "talker_db": 20 * np.log10(max(np.sum(aligned * reference) / np.sum(reference**2), 1e-3)),
                "itd_error_us": abs(time_difference(aligned) - time_difference(reference)),
                "ild_error_db": abs(level_difference(aligned) - level_difference(reference)),
            },
        )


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
) -> list[Row]:
    """Score the aid beside two beamformers, on sentences of over 2 s. Returns the rows of summary.csv."""
    loaded = Model.load(model)
    folder = Path(output)
    enhancer.SPEC.require(loaded, "the hearing aid")
    identity = protocol.identity | {"measure": "aid", "model": loaded.identity}
    summary = _summarise(run(_Job(protocol, loaded), identity, scenes, folder, workers or Workers()))
    write_csv(summary, folder / "summary.csv")
    return summary
