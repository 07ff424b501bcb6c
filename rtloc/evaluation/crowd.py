"""Scores of a near talker in a crowd, hop by hop, and of the crowd alone."""

import os
from dataclasses import dataclass

import numpy as np

from rtloc.evaluation.measures import Measure, System, ratio_of, run_measures
from rtloc.evaluation.runner import Row, Workers
from rtloc.grid import HOPS_PER_SECOND, grid_error
from rtloc.model.model import ModelLike
from rtloc.scenes.crowd import crowd_scene
from rtloc.scenes.protocol import Protocol

_FIRST_COUNTED_HOP = 3 * HOPS_PER_SECOND // 2
_COLUMNS = {
    "right": ("within 5 degrees (%)", "hops", 100),
    "active": ("active while the talker speaks (%)", "talking", 100),
    "extra": ("an extra track (%)", "hops", 100),
    "confidence": ("mean confidence", "hops", 1),
}


@dataclass(frozen=True)
class _Job:
    protocol: Protocol
    system: System

    def __call__(self, number: int) -> Row:
        scene, ratio, name = crowd_scene(self.protocol, number)
        mixed, alone = (
            self.system.locate(audio.T)[_FIRST_COUNTED_HOP:] for audio in (scene.talker + scene.crowd, scene.crowd)
        )
        talking = scene.talking[_FIRST_COUNTED_HOP:]
        return {
            "trial": f"{ratio:g} dB",
            "room": name,
            "hops": len(mixed),
            "right": int(np.sum(grid_error(mixed.azimuth, scene.azimuth) <= 5)),
            "talking": int(talking.sum()),
            "active": int(mixed.active[talking].sum()),
            "extra": int(np.sum(np.isfinite(mixed.talkers).sum(axis=1) > 1)),
            "confidence": float(mixed.confidence.sum()),
            "alone_active": int(alone.active.sum()),
        }


def evaluate_crowd(
    protocol: Protocol,
    output: str | os.PathLike[str],
    scenes: int = 480,
    model: ModelLike = None,
    method: str = "tracker",
    workers: Workers | None = None,
) -> list[Row]:
    """Score crowds of the protocol's speech, in its rooms and at its ratios. Returns the rows of summary.csv."""
    job = _Job(protocol, System.load(model, method))
    measures: list[Measure] = [
        (f"at {ratio:g} dB: {title}", f"{ratio:g} dB", ratio_of(column, whole, scale))
        for ratio in protocol.ratios
        for column, (title, whole, scale) in _COLUMNS.items()
    ]
    measures.append(("the crowd alone: active (%)", None, ratio_of("alone_active", "hops")))
    identity = job.system.identity("crowd")
    return run_measures(job, protocol.identity | identity, measures, scenes, output, workers)
