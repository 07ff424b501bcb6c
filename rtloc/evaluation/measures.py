"""Measures that are computed from the columns of many scenes' rows, with their intervals."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from rtloc.evaluation.runner import Job, Row, Workers, run, write_csv
from rtloc.evaluation.scores import with_interval
from rtloc.grid import Floats

_RESAMPLINGS = 200

type Columns = Mapping[str, Floats]
type Measure = tuple[str, str | None, Callable[[Columns], float]]
"""A measure's name, the kind of trial that it comes from (None for all), and a function of that trial's columns."""


def ratio_of(part: str, whole: str, scale: float = 100) -> Callable[[Columns], float]:
    """Make the measure that divides the sums of two columns."""
    return lambda columns: scale * columns[part].sum() / columns[whole].sum() if columns[whole].sum() else np.nan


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
