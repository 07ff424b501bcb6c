"""Scores of real recordings against their truth: as they are, and with the ambience of real places added."""

import os
from pathlib import Path

import numpy as np

from rtloc.evaluation.measures import Measure, System, ratio_of, run_measures
from rtloc.evaluation.runner import Row, Workers
from rtloc.frontend.microphones import MicrophonesLike, resolve_microphones
from rtloc.grid import DIRECTIONS, frontal, wrap
from rtloc.io.digest import describe_files, digest
from rtloc.localization.estimates import Estimates
from rtloc.localization.localizer import locate
from rtloc.model.model import ModelLike
from rtloc.scenes.places import Places
from rtloc.scenes.recordings import Truth, recordings_in

_COLUMNS = {
    "within_5": ("speech hops within 5 degrees (%)", 100),
    "within_10": ("within 10 degrees (%)", 100),
    "over_20": ("over 20 degrees off (%)", 100),
    "active": ("active (%)", 100),
    "confidence": ("mean confidence", 1),
}


def _score(estimates: Estimates, truth: Truth, prefix: str = "") -> Row:
    """Count the hops of speech. On the half circle, the truth is folded to the front. No answer is a wrong one."""
    azimuths, is_speech = truth.at(estimates.time)
    azimuths = frontal(azimuths) if len(estimates.directions) == DIRECTIONS else azimuths
    counted = estimates[is_speech]
    error = np.nan_to_num(np.abs(wrap(counted.azimuth - azimuths[is_speech])), nan=180)
    sums = {"within_5": error <= 5, "within_10": error <= 10, "over_20": error > 20, "active": counted.active}
    row: Row = {"hops": len(counted), "confidence": float(counted.confidence.sum())}
    return {prefix + name: value for name, value in (row | {name: int(x.sum()) for name, x in sums.items()}).items()}


def _measures(title: str = "", prefix: str = "") -> list[Measure]:
    return [
        (title + name, None, ratio_of(prefix + column, f"{prefix}hops", scale))
        for column, (name, scale) in _COLUMNS.items()
    ]


def evaluate_recordings(
    folder: str | os.PathLike[str],
    output: str | os.PathLike[str],
    model: ModelLike = None,
    method: str = "tracker",
    microphones: MicrophonesLike = None,
    workers: Workers | None = None,
) -> list[Row]:
    """Score each recording of a folder that has a table of its truth beside it. Returns the rows of summary.csv."""
    system = System.load(model, method)
    chosen = resolve_microphones(microphones, system.model)
    tables = recordings_in(Path(folder))
    truths = [(path, Truth.read(table)) for path, table in tables.items()]

    def job(number: int) -> Row:
        path, truth = truths[number]
        estimates = locate(path, model=system.model, method=method, microphones=chosen)
        return {"trial": "recording", "file": path.name} | _score(estimates, truth)

    identity = system.identity("recordings") | {
        "recordings": describe_files([*tables, *tables.values()]),
        "microphones": chosen and digest(chosen.positions.tobytes(), repr(chosen.channels).encode()),
    }
    return run_measures(job, identity, _measures(), len(truths), output, workers)


def evaluate_places(
    places: Places,
    output: str | os.PathLike[str],
    scenes: int = 128,
    model: ModelLike = None,
    method: str = "tracker",
    workers: Workers | None = None,
) -> list[Row]:
    """Score talkers alone, talkers in ambience at 0 dB, and the ambience alone. Returns the rows of summary.csv."""
    system = System.load(model, method)

    def job(number: int) -> Row:
        audio, noise, truth, name = places.scene(number)
        clean, mixed, alone = (system.locate(each) for each in (audio, audio + noise, noise))
        row: Row = {"trial": "place", "masker_file": name, "alone": len(alone), "alone_active": int(alone.active.sum())}
        return row | _score(clean, truth, "clean_") | _score(mixed, truth)

    measures = _measures("no ambience: ", "clean_") + _measures("ambience at 0 dB: ")
    measures.append(("ambience alone: active (%)", None, ratio_of("alone_active", "alone")))
    identity = system.identity("places")
    return run_measures(job, places.identity | identity, measures, scenes, output, workers)
