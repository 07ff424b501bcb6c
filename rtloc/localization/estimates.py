"""The engine's result."""

from __future__ import annotations  # so that help() shows the types by their short names

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from rtloc.dsp.checks.conditions import CONDITIONS, OK
from rtloc.extras import require
from rtloc.grid import CIRCLE_DIRECTIONS, FRONT, STEP, Floats, Records, azimuths_of
from rtloc.localization.advice import ALL_CHANNELS, LEFT_OUT, ConditionLog, advice_for, left_out_advice
from rtloc.localization.directions import best_azimuth
from rtloc.localization.result import RESULT, result_layout
from rtloc.localization.schema import FIELDS_WITH_YAW
from rtloc.localization.turns import Turn, TurnFinder

if TYPE_CHECKING:
    import pandas

_CONDITION_NAMES = np.array(CONDITIONS)


def _on_whole_circle(records: Records) -> Records:
    """Convert results on the half circle. Directions behind get no probability."""
    widened = np.zeros(len(records), result_layout(CIRCLE_DIRECTIONS))
    for name in RESULT.names or ():
        widened[name][(..., FRONT) if name in ("posterior", "votes") else ...] = records[name]
    return widened


class Estimates:
    """One row every 10 ms. Azimuths are degrees: 0 is ahead, and positive is the listener's left.

    They run from -90 to 90, or round the whole circle where the microphones or the yaw can tell front from back.
    `len(estimates)` is the number of hops, and `estimates[a:b]` or `estimates[mask]` gives some of them.
    """

    __slots__ = ("records",)

    def __init__(self, records: Records) -> None:
        self.records = records
        """A `RESULT` record for each hop. Its layout may change between versions, unlike the properties."""

    @classmethod
    def concatenate(cls, parts: Iterable[Estimates]) -> Estimates:
        """The hops of several results, one after another."""
        pieces = [part.records for part in parts] or [np.empty(0, RESULT)]
        layout = max((piece.dtype for piece in pieces), key=lambda layout: layout.itemsize)  # yaw may have begun late
        pieces = [piece if piece.itemsize == layout.itemsize else _on_whole_circle(piece) for piece in pieces]
        # As bytes: NumPy joins records field by field, which is many times slower.
        return cls(np.concatenate([np.ascontiguousarray(piece).view(np.uint8) for piece in pieces]).view(layout))

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, hops: int | slice | NDArray[np.bool_] | NDArray[np.intp]) -> Estimates:
        return Estimates(self.records[[hops] if isinstance(hops, int | np.integer) else hops])

    def __repr__(self) -> str:
        return f"<rtloc.Estimates: {len(self)} hops, overall azimuth {self.overall_azimuth:.1f}>"

    @property
    def time(self) -> Floats:
        """(hops,) seconds of input at the end of each hop."""
        return self.records["time"]

    @property
    def azimuth(self) -> Floats:
        """(hops,) the main talker, finer than the 5 degree grid; held in pauses, and NaN before the first talker."""
        return self.records["azimuth"]

    @property
    def bearing(self) -> Floats:
        """(hops,) the main talker in the room: `azimuth` plus yaw, from -180 to 180. Without yaw it is `azimuth`."""
        return self.records["bearing"]

    @property
    def yaw(self) -> Floats:
        """(hops,) the head's heading at the end of each hop, from -180 to 180; 0 where none was given."""
        return self.records["yaw"]

    @property
    def directions(self) -> Floats:
        """The azimuth of each column of `posterior`: 37 on the half circle, or 72 on the whole."""
        return azimuths_of(self.posterior.shape[1])

    @property
    def confidence(self) -> Floats:
        """(hops,) the probability that `azimuth` is within 5 degrees, after rounding to the grid; 0 while it is NaN."""
        return self.records["confidence"]

    @property
    def active(self) -> NDArray[np.bool_]:
        """(hops,) whether someone is talking. It bridges the gaps between words."""
        return self.records["active"]

    @property
    def posterior(self) -> Floats:
        """(hops, directions) the main talker's probability at each of `directions`."""
        return self.records["posterior"]

    @property
    def talkers(self) -> Floats:
        """(hops, 3) each talker's azimuth. A talker keeps its column; an empty one is NaN."""
        return self.records["talkers"]

    @property
    def condition(self) -> NDArray[np.str_]:
        """(hops,) "ok", or what is wrong with the input: "identical", "silent", "inverted", "unrelated", "mismatch"."""
        return _CONDITION_NAMES[self.records["condition"]]

    @property
    def faulty_channel(self) -> NDArray[np.int8]:
        """(hops,) the column of a channel that is silent or only hisses, or that an array has left out; else -1."""
        return self.records["faulty_channel"]

    def turns(self) -> list[Turn]:
        """Say who spoke when: the turns of up to eight talkers, in the order of their starts. They may overlap.

        A talker is known by their bearing, so a head that turns needs its yaw. If it seems to lack that, a warning is
        logged to the logger "rtloc".
        """
        finder = TurnFinder()
        turns = finder.add(self.records) + finder.finish()
        finder.warn("these estimates")
        return turns

    def to_dataframe(self) -> pandas.DataFrame:
        """Make a table with a row for each hop, and the columns of the command's CSV. It needs the `table` extra."""
        require("table")
        import pandas

        table = {}
        for field in FIELDS_WITH_YAW:
            for column, values in zip(field.columns, field.values(self.records).T, strict=True):
                table[column] = pandas.Categorical.from_codes(values, field.labels) if field.labels else values
        return pandas.DataFrame(table)

    def advice(self, channels: Sequence[int] | None = None) -> dict[str, str]:
        """For each condition of these hops but "ok", a line that names the channels, the cause and the remedy.

        An array's faulty microphones come under "left out". `channels` are the numbers by which the audio's columns
        are known; by default they count from 1.
        """
        channels = channels or ALL_CHANNELS
        codes = self.records["condition"]
        advice = {}
        for code in set(codes.tolist()) - {OK}:
            advice[CONDITIONS[code]] = advice_for(self.records[np.flatnonzero(codes == code)[-1]], channels)
        if len(hops := np.flatnonzero(self.has_left_out)):
            advice[LEFT_OUT] = left_out_advice(self.records[hops[-1]], channels)
        return advice

    @property
    def has_left_out(self) -> NDArray[np.bool_]:
        """(hops,) whether an array has left out a microphone that is dead or inverted."""
        return (self.records["dead_channels"] | self.records["inverted_channels"]) != 0

    @property
    def votes(self) -> Floats:
        """(directions,) the hops' summed support for each direction. Sums of several results add."""
        return self.records["votes"].sum(axis=0, dtype=np.float64)

    @property
    def bearing_votes(self) -> Floats:
        """The same for each direction in the room. Each hop's votes are turned by its yaw, to the nearest step."""
        if not self.yaw.any():
            return self.votes
        steps = np.rint(self.yaw / STEP).astype(int)
        votes = self.records["votes"]
        return np.sum(
            [np.roll(votes[steps == step].sum(axis=0, dtype=float), step) for step in np.unique(steps)], axis=0
        )

    @property
    def overall_bearing(self) -> float:
        """The same as `overall_azimuth`, but in the room, which is the one to use if the head has turned."""
        return self._best_of(self.bearing_votes)

    @property
    def overall_azimuth(self) -> float:
        """The best single guess for these hops, active or not; NaN for silence or for faulty wiring."""
        return self._best_of(self.votes)

    def _best_of(self, votes: Floats) -> float:
        conditions = ConditionLog()
        conditions.add(self)
        return np.nan if conditions.miswiring else best_azimuth(votes)
