"""Scores of a turning head, hop by hop: with exact yaw, with a poor sensor's, and with none."""

import os
from dataclasses import dataclass

import numpy as np

from rtloc.errors import RtlocError
from rtloc.evaluation.measures import Measure, System, ratio_of, run_measures
from rtloc.evaluation.runner import Row, Workers
from rtloc.grid import HOPS_PER_SECOND, Floats, frontal, wrap
from rtloc.model.model import ModelLike
from rtloc.scenes.protocol import Protocol
from rtloc.scenes.rooms import SimulatedRoom
from rtloc.scenes.turning import draw_turning_scene

_SETTLED = 3 * HOPS_PER_SECOND  # by then the head has turned at least once
_STILL = HOPS_PER_SECOND // 2  # until then it has not
_TOLERANCE = 10.0  # degrees
_AT_MASKER = 20.0  # degrees from the masker or its mirror image, within which a track is the masker's
_YAWS = {"exact": "exact yaw", "sensor": "a poor sensor's yaw", "none": "no yaw, folded to the front"}
_COLUMNS = {
    "close": "within 10 degrees (%)",
    "extra": "an extra track (%)",
    "ghost": "an extra track away from the masker (%)",
}

MEASURES: list[Measure] = [
    (f"{title}: {measure}", "turning", ratio_of(f"{kind}_{column}", "hops"))
    for kind, title in _YAWS.items()
    for column, measure in _COLUMNS.items()
]
MEASURES += [
    ("exact yaw: mean confidence before the first turn", "turning", ratio_of("early_confidence", "early_hops", 1)),
    ("exact yaw: mean confidence after 3 s", "turning", ratio_of("confidence", "hops", 1)),
]


def _extra_tracks(talkers: Floats, truth: Floats) -> Floats:
    """Return the tracks (hops, 2) without the one that is nearest to the talker."""
    order = np.argsort(np.abs(wrap(talkers - truth[:, None])), axis=1)  # NaN comes last
    return np.take_along_axis(talkers, order[:, 1:], axis=1)


@dataclass(frozen=True)
class _Job:
    protocol: Protocol
    system: System

    def __call__(self, number: int) -> Row:
        rng, kind, _, _, room = self.protocol.setting(number, stream=9)
        if not isinstance(room, SimulatedRoom):
            raise RtlocError("turning scenes need heads, and cannot use measured rooms")
        scene = draw_turning_scene(room.head, self.protocol.speech, self.protocol.maskers[kind], rng)
        truth = scene.azimuths[_SETTLED:]
        masker = frontal(truth + scene.masker_bearing - scene.bearing)[:, None]
        row: Row = {"trial": "turning", "hops": len(truth)}
        for name, yaw in zip(_YAWS, (scene.exact_yaw(), scene.sensor_yaw(rng), None), strict=True):
            estimates = self.system.locate(scene.audio, yaw=yaw)
            settled = estimates[_SETTLED:]
            expected = truth if yaw else frontal(truth)
            row[f"{name}_close"] = int(np.sum(np.abs(wrap(settled.azimuth - expected)) <= _TOLERANCE))
            extra = _extra_tracks(settled.talkers, expected)
            row[f"{name}_extra"] = int(np.isfinite(extra).any(axis=1).sum())
            row[f"{name}_ghost"] = int((np.abs(frontal(extra) - masker) > _AT_MASKER).any(axis=1).sum())
            if name == "exact":
                early = estimates.confidence[:_STILL][estimates.active[:_STILL]]
                row |= {
                    "early_confidence": early.sum(),
                    "early_hops": len(early),
                    "confidence": settled.confidence.sum(),
                }
        return row


def evaluate_turning(
    protocol: Protocol,
    output: str | os.PathLike[str],
    scenes: int = 480,
    model: ModelLike = None,
    method: str = "tracker",
    workers: Workers | None = None,
) -> list[Row]:
    """Score every hop after the first 3 s of turning scenes around the protocol's heads. Returns summary.csv's rows."""
    job = _Job(protocol, System.load(model, method))
    identity = job.system.identity("turning")
    return run_measures(job, protocol.identity | identity, MEASURES, scenes, output, workers)
