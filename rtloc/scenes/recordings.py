"""Real recordings, and the tables of their truth."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rtloc.errors import RtlocError
from rtloc.grid import Floats, wrap
from rtloc.io.files import AUDIO
from rtloc.io.tables import read_columns
from rtloc.scenes.corpus import find

_TABLES = (".tsv", ".csv")


@dataclass(frozen=True)
class Truth:
    """Where a talker is, and whether they speak, at some times."""

    times: Floats
    azimuths: Floats
    is_speech: np.ndarray

    @classmethod
    def read(cls, path: Path) -> Truth:
        """Read a table with the columns `time_s`, `azimuth` and maybe `speech`. An empty azimuth means no speech."""
        times, azimuths, *speech = read_columns(path, ("time_s", "azimuth"), ("speech",)).T
        if len(times) < 2 or not (np.diff(times) > 0).all() or not np.isfinite(azimuths).any():
            raise RtlocError(f"{path} needs two or more rows whose times rise, and an azimuth. Correct it")
        return cls(times, azimuths, np.isfinite(azimuths) & (speech[0] > 0 if speech else True))

    def at(self, times: Floats) -> tuple[Floats, np.ndarray]:
        """Return the azimuth at each time, and whether there is speech. There is none outside the table's times."""
        known = np.isfinite(self.azimuths)
        azimuths = wrap(np.interp(times, self.times[known], np.unwrap(self.azimuths[known], period=360)))
        return azimuths, np.interp(times, self.times, self.is_speech, left=0, right=0) > 0.5


def recordings_in(folder: Path) -> dict[Path, Path]:
    """Pair each recording of a folder with the table of the same name. Recordings that have none are left out."""
    tables = ((path, path.with_suffix(suffix)) for path in find(folder.absolute(), AUDIO) for suffix in _TABLES)
    if not (found := {path: table for path, table in tables if table.is_file()}):
        raise RtlocError(f"no recording in {folder} has a .tsv or .csv file of the same name. See docs/evaluation.md")
    return found
