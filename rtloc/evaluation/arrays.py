"""Scores of any microphones: each system gives one azimuth for each scene, anywhere on the circle."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rtloc.errors import RtlocError
from rtloc.evaluation.localization import Function
from rtloc.evaluation.runner import Row, Workers, run, write_csv
from rtloc.evaluation.scores import percent
from rtloc.frontend.microphones import MicrophonesLike, resolve_microphones
from rtloc.geometry.microphones import Microphones
from rtloc.grid import RATE, frontal, wrap
from rtloc.localization.localizer import locate
from rtloc.localization.methods import check_method
from rtloc.model.model import Model, ModelLike
from rtloc.scenes.protocol import Protocol

_TOLERANCES = (5, 10, 15)  # degrees
_MIDDLE_DEGREES = 60  # beyond this, a line resolves angles poorly


@dataclass(frozen=True)
class _Job:
    protocol: Protocol
    model: Model
    microphones: Microphones | None
    methods: Sequence[str]
    localizers: Mapping[str, Function]

    def __call__(self, number: int) -> Row:
        scene = self.protocol.scene(number)
        answers = {name: function(scene.audio.copy(), RATE) for name, function in self.localizers.items()}
        for method in self.methods:
            estimates = locate(scene.audio, RATE, self.model, method, microphones=self.microphones)
            answers[method] = estimates.overall_azimuth
        return scene.facts | {name: round(float(x), 3) if np.isfinite(x) else None for name, x in answers.items()}


def _summarise(rows: Sequence[Row], systems: Sequence[str], facing: float | None) -> list[Row]:
    truth, ratios = (np.array([row[name] for row in rows]) for name in ("azimuth", "ratio"))
    groups = {"all": np.ones(len(rows), bool)}
    if facing is not None:
        truth = frontal(truth - facing) + facing
        groups[f"up to {_MIDDLE_DEGREES} degrees"] = np.abs(truth - facing) <= _MIDDLE_DEGREES
    groups |= {f"{ratio:g} dB": ratios == ratio for ratio in np.unique(ratios)}
    table = []
    for system in systems:
        errors = np.abs(wrap(np.array([row[system] for row in rows], float) - truth))
        for group, among in groups.items():
            if among.any():
                table.append({"system": system, "group": group, "scenes": int(among.sum())})
                for tolerance in _TOLERANCES:
                    table[-1] |= percent(f"within_{tolerance}", errors[among] <= tolerance)
    return table


def evaluate_array(
    protocol: Protocol,
    output: str | os.PathLike[str],
    microphones: MicrophonesLike = None,
    scenes: int = 700,
    model: ModelLike = None,
    methods: Sequence[str] | None = None,
    localizers: Mapping[str, Function] | None = None,
    workers: Workers | None = None,
) -> list[Row]:
    """Score a model's `methods`, by default the tracker, and your own `localizers`. Returns summary.csv's rows.

    The protocol's places must give one channel for each of the `microphones`. Errors are not rounded to the grid.
    """
    loaded = Model.load(model)
    chosen = resolve_microphones(microphones, loaded)
    methods = list(dict.fromkeys(["tracker"] if methods is None else methods))
    for method in methods:
        check_method(loaded, method)
    systems = [*methods, *(localizers or {})]
    if len(set(systems)) < max(len(systems), 1):
        raise RtlocError("give at least one method or localizer, and a different name to each")
    identity: dict[str, object] = {"measure": "array", "model": loaded.identity, "systems": systems}
    identity |= {"microphones": chosen and [chosen.positions.tolist(), chosen.behind_the_ear]}
    job = _Job(protocol, loaded, chosen and chosen.alone(), methods, localizers or {})
    rows = run(job, protocol.identity | identity, scenes, Path(output), workers or Workers())
    summary = _summarise(rows, systems, chosen.line_facing if chosen else 0.0)
    write_csv(summary, Path(output) / "summary.csv")
    return summary
