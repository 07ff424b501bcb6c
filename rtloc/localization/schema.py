"""The fields of a hop's estimate. The result record, the lines, OSC, LSL and the displays all take them from here."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rtloc.dsp.checks.conditions import CONDITIONS
from rtloc.grid import MAX_TALKERS, Floats, Records


@dataclass(frozen=True)
class Field:
    """One field. `Estimates` has a property of the same name, which says what it means."""

    name: str
    kind: type[np.generic]
    decimals: int = 0
    """Of a float, in text."""
    labels: tuple[str, ...] = ()
    """The words that an integer code stands for, in text."""
    item: str = ""
    """For a field with several values in a hop: what one of them is called."""
    count: int = 1

    @property
    def dtype(self) -> np.dtype[Any]:
        """The field's type in a result record."""
        return np.dtype((self.kind, (self.count,)) if self.item else self.kind)

    @property
    def columns(self) -> list[str]:
        """The names of the field's values in a table."""
        return [f"{self.item}_{number + 1}" for number in range(self.count)] if self.item else [self.name]

    def values(self, results: Records) -> Records:
        """Take the field from result records, as (hops, count)."""
        return results[self.name].reshape(-1, self.count)


FIELDS = (
    Field("time", np.float64, decimals=2),
    Field("azimuth", np.float64, decimals=1),
    Field("confidence", np.float64, decimals=3),
    Field("active", np.bool_),
    Field("talkers", np.float64, decimals=1, item="talker", count=MAX_TALKERS),
    Field("condition", np.uint8, labels=CONDITIONS),
)
FIELDS_WITH_YAW = (*FIELDS, Field("bearing", np.float64, decimals=1))

type Fields = tuple[Field, ...]


def fields_for(with_yaw: bool) -> Fields:
    """Choose the fields of an output. Without yaw it has no bearing, which would only repeat the azimuth."""
    return FIELDS_WITH_YAW if with_yaw else FIELDS


def columns_of(fields: Fields) -> list[str]:
    """List the names of the fields' values in a table."""
    return [column for field in fields for column in field.columns]


def as_numbers(results: Records, fields: Fields) -> Floats:
    """Make a table (hops, columns) of all the fields, in which codes and truth values are numbers too."""
    return np.hstack([field.values(results) for field in fields], dtype=float)
