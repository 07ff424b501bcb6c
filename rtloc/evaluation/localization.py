"""The paper's experiments: each system gives one azimuth for each scene."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from rtloc.dsp.stft import magnitudes_of
from rtloc.errors import RtlocError
from rtloc.evaluation.runner import Row, Workers, run, write_csv
from rtloc.evaluation.scores import summarise
from rtloc.frontend.evidence import Evidence
from rtloc.frontend.frontend import evidence_of
from rtloc.grid import RATE, Floats
from rtloc.localization.estimates import Estimates
from rtloc.localization.methods import check_method, methods_of, new_combiner
from rtloc.localization.weighted.combiners import Weighted, ratio_masks
from rtloc.model.model import Model, ModelLike
from rtloc.plots.results import plot_results
from rtloc.scenes.protocol import Protocol, Scene
from rtloc.scenes.rooms import MeasuredRoom

type Function = Callable[[Floats, int], float]
"""A localizer: from audio (frames, 2) and its sample rate to the talker's azimuth, or NaN."""

WITHOUT_NMF = "tracker-without-nmf"
_COLUMNS = ("scene", "room", "masker", "ratio", "azimuth", "masker_azimuth", "speech_file", "masker_file")


@dataclass(frozen=True)
class _Job:
    protocol: Protocol
    model: Model
    methods: Sequence[str]
    localizers: Mapping[str, Function]

    def __call__(self, number: int) -> Row:
        scene = self.protocol.scene(number)
        answers = {name: function(scene.audio.copy(), RATE) for name, function in self.localizers.items()}
        if self.methods:
            cue_sets = 2 if {"tracker", WITHOUT_NMF} & set(self.methods) else 1
            # The front end runs once for all methods.
            evidence = evidence_of(self.model, scene.audio, check_channels=False, cue_sets=cue_sets)
            answers |= {method: self._estimate(method, scene, evidence).overall_azimuth for method in self.methods}
        return scene.facts | {name: round(float(x), 3) if np.isfinite(x) else None for name, x in answers.items()}

    def _estimate(self, method: str, scene: Scene, evidence: Evidence) -> Estimates:
        if method == "oracle":
            masks = ratio_masks(magnitudes_of(scene.target), magnitudes_of(scene.masker))
            return Estimates(Weighted(self.model, method).combine_masks(evidence, masks))
        if method == WITHOUT_NMF:
            hops = evidence.hops.copy()
            hops["target"] = hops["masker"] = 0
            method = "tracker"
            evidence = replace(evidence, hops=hops)
        return Estimates(new_combiner(self.model, method).combine(evidence))


def evaluate(
    protocol: Protocol,
    output: str | os.PathLike[str],
    scenes: int = 2800,
    model: ModelLike = None,
    methods: Sequence[str] | None = None,
    localizers: Mapping[str, Function] | None = None,
    workers: Workers | None = None,
) -> list[Row]:
    """Score a model's `methods`, and your own `localizers`, on the same scenes. Returns the rows of summary.csv.

    `methods` may also name "oracle" and "tracker-without-nmf"; None means all of the model's methods and the oracle.
    `output` gets scenes.csv, summary.csv and the plots. A second call runs only the scenes that are missing.
    """
    loaded = Model.load(model)
    localizers = dict(localizers or {})
    folder = Path(output)
    oracle = ["oracle"] if "oracle" in loaded.settings else []
    methods = list(dict.fromkeys([*methods_of(loaded), *oracle] if methods is None else methods))
    for method in set(methods) - set(oracle):
        check_method(loaded, "tracker" if method == WITHOUT_NMF else method)
    if taken := set(localizers) & {*methods, *_COLUMNS}:
        raise RtlocError(f"the name {min(taken)!r} is taken. Call your localizer something else")
    systems = [*methods, *localizers]
    if not systems:
        raise RtlocError("there is nothing to evaluate. Give a method or a localizer")

    identity = protocol.identity | {"measure": "localization", "model": loaded.identity, "systems": systems}
    rows = run(_Job(protocol, loaded, methods, localizers), identity, scenes, folder, workers or Workers())
    summary = summarise(rows, systems)
    write_csv(summary, folder / "summary.csv")
    t60s = {name: room.t60() for name, room in protocol.places.items() if isinstance(room, MeasuredRoom)}
    plot_results(summary, t60s, folder)
    return summary
