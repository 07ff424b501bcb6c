"""Measures that are computed from the columns of many scenes' rows, with their intervals."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from rtloc.evaluation.runner import Job, Row, Workers, run, write_csv
from rtloc.evaluation.scores import with_interval
from rtloc.grid import RATE, Floats
from rtloc.localization.estimates import Estimates
from rtloc.localization.localizer import locate
from rtloc.localization.methods import check_method
from rtloc.localization.yaw import YawLike
from rtloc.model.model import Model, ModelLike

_RESAMPLINGS = 200

type Columns = Mapping[str, Floats]
type Measure = tuple[str, str | None, Callable[[Columns], float]]
"""A measure's name, the kind of trial that it comes from (None for all), and a function of that trial's columns."""


@dataclass(frozen=True)
class System:
    """What is measured: one method of one model."""

    model: Model
    method: str

    @classmethod
    def load(cls, model: ModelLike, method: str) -> Self:
        """Load the model, and check that it has the method."""
        loaded = Model.load(model)
        check_method(loaded, method)
        return cls(loaded, method)

    def locate(self, audio: Floats, yaw: YawLike = None) -> Estimates:
        """Locate the talker in a scene's audio (frames, 2) at 16 kHz."""
        return locate(audio, RATE, self.model, self.method, yaw=yaw)

    def identity(self, measure: str) -> dict[str, object]:
        """Describe a run of this `measure`, apart from its scenes."""
        return {"measure": measure, "model": self.model.identity, "systems": [self.method]}


def ratio_of(part: str, whole: str, scale: float = 100) -> Callable[[Columns], float]:
    """Make the measure that divides the sums of two columns."""
    return lambda columns: scale * columns[part].sum() / columns[whole].sum() if columns[whole].sum() else np.nan


def statistic(function: Callable[[Floats], Any], column: str) -> Callable[[Columns], float]:
    """Make the measure that is a function of one column, such as its mean."""
    return lambda columns: float(function(columns[column]))


def summarise_measures(rows: Sequence[Row], measures: Sequence[Measure]) -> list[Row]:
    """Compute each measure. Its 95% interval comes from resampling whole scenes, since hops are not independent."""
    table = []
    for name, trial, value in measures:
        if chosen := [row for row in rows if trial in (row["trial"], None)]:
            columns = {key: np.array([row[key] for row in chosen]) for key in chosen[0]}
            picks = np.random.default_rng(0).integers(len(chosen), size=(_RESAMPLINGS, len(chosen)))
            resampled = [value({key: column[pick] for key, column in columns.items()}) for pick in picks]
            low, high = np.percentile(resampled, [2.5, 97.5], method="nearest")
            table.append({"measure": name, "scenes": len(chosen)} | with_interval("value", value(columns), low, high))
    return table


def run_measures(
    job: Job,
    identity: Mapping[str, object],
    measures: Sequence[Measure],
    scenes: int,
    output: str | os.PathLike[str],
    workers: Workers | None,
) -> list[Row]:
    """Run the scenes, compute the measures, and write them to `output`/summary.csv. Returns that file's rows."""
    summary = summarise_measures(run(job, identity, scenes, Path(output), workers or Workers()), measures)
    write_csv(summary, Path(output) / "summary.csv")
    return summary
