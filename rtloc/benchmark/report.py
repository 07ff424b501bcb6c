"""A benchmark's result: figures, each with the way it was obtained. Results are stored as JSON and can be compared."""

import json
import math
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from rtloc.errors import RtlocError
from rtloc.grid import Floats

FORMAT = 1
MEASURED = "measured"
CALCULATED = "calculated"
REPORTED = "reported by the driver"
EDGES = np.geomspace(1, 1e6, 241)  # of the histograms' bins, in microseconds: 40 bins a decade
_MAX_FILE_BYTES = 2**20


@dataclass(frozen=True)
class Figure:
    """One number. Its `basis` is MEASURED, CALCULATED or REPORTED."""

    value: float
    unit: str
    basis: str

    def __post_init__(self) -> None:
        if not math.isfinite(self.value):
            raise ValueError(f"a figure is {self.value}")


@dataclass
class Report:
    """One result of `rtloc bench`. docs/bench.md explains each figure."""

    machine: dict[str, str]
    settings: dict[str, Any]
    figures: dict[str, Figure] = field(default_factory=dict)
    distributions: dict[str, list[int]] = field(default_factory=dict)
    """For each run, a histogram of the hops' compute times, with the bins of `EDGES`."""

    def add(self, name: str, value: float, unit: str, basis: str = MEASURED) -> None:
        """Add a figure."""
        self.figures[name] = Figure(round(float(value), 3), unit, basis)

    def add_spread(self, name: str, seconds: Floats, unit: str) -> None:
        """Add the median, 99th percentile and maximum of measured times, in "ms" or "us"."""
        for which, value in zip(("median", "p99", "maximum"), np.percentile(seconds, [50, 99, 100]), strict=True):
            self.add(f"{name}, {which}", value * {"ms": 1e3, "us": 1e6}[unit], unit)

    def add_compute(self, run: str, seconds: Floats) -> None:
        """Add one run's compute times, with their distribution."""
        self.add_spread(f"compute, {run}", seconds, "us")
        self.distributions[run] = np.histogram((1e6 * seconds).clip(EDGES[0], EDGES[-1]), EDGES)[0].tolist()

    def to_json(self) -> str:
        """Serialize the result in the form that `read` reads."""
        return json.dumps({"format": FORMAT} | asdict(self))

    @classmethod
    def read(cls, path: Path) -> Report:
        """Read a file that `rtloc bench` wrote."""
        with path.open("rb") as file:
            content = file.read(_MAX_FILE_BYTES)
        try:
            stored = json.loads(content)
            if stored["format"] > FORMAT:
                raise RtlocError(f"{path} has format {stored['format']}; this rtloc reads {FORMAT}. Upgrade rtloc")
            figures = {name: Figure(**figure) for name, figure in stored["figures"].items()}
            counts = {
                run: np.reshape(each, len(EDGES) - 1).astype(int).tolist()
                for run, each in stored["distributions"].items()
            }
            return cls(dict(stored["machine"]), dict(stored["settings"]), figures, counts)
        except RtlocError:
            raise
        except (AttributeError, KeyError, RecursionError, TypeError, ValueError) as error:
            raise RtlocError(
                f"{path} is not a result of rtloc bench. Make one with: rtloc bench --output FILE.json"
            ) from error


def is_report(path: Path) -> bool:
    """Whether a file is a result of `rtloc bench`."""
    try:
        Report.read(path)
    except RtlocError:
        return False
    return True


def differences(first: dict[str, Any], second: dict[str, Any]) -> dict[str, tuple[Any, Any]]:
    """The entries in which two reports' settings, or machines, differ."""
    return {name: (first.get(name), second.get(name)) for name in first | second if first.get(name) != second.get(name)}
