"""The engine's result."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from rtloc.dsp.checks.conditions import CONDITIONS, OK
from rtloc.grid import Floats, Records
from rtloc.localization.advice import ConditionLog, advice_for
from rtloc.localization.result import RESULT, best_azimuth

_CONDITION_NAMES = np.array(CONDITIONS)


class Estimates:
    """One row every 10 ms. Azimuths are degrees from -90 to 90: 0 is ahead, and positive is the listener's left.

    `len(estimates)` is the number of hops, and `estimates[a:b]` or `estimates[mask]` gives some of them.
    """

    __slots__ = ("records",)

    def __init__(self, records: Records) -> None:
        self.records = records
        """A `RESULT` record for each hop. Its layout may change between versions, unlike the properties."""

    @classmethod
    def concatenate(cls, parts: Iterable[Estimates]) -> Estimates:
        """The hops of several results, one after another."""
        # As bytes: NumPy joins records field by field, which is many times slower.
        pieces = [np.ascontiguousarray(part.records).view(np.uint8) for part in parts]
        return cls(np.concatenate([np.empty(0, np.uint8), *pieces]).view(RESULT))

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
    def confidence(self) -> Floats:
        """(hops,) the probability that `azimuth` is within 5 degrees; 0 while it is NaN."""
        return self.records["confidence"]

    @property
    def active(self) -> NDArray[np.bool_]:
        """(hops,) whether someone is talking. It bridges the gaps between words."""
        return self.records["active"]

    @property
    def posterior(self) -> Floats:
        """(hops, 37) the main talker's probability at each of `rtloc.AZIMUTHS`."""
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
        """(hops,) the column, 0 or 1, of a channel that is silent or hears only its own noise; otherwise -1."""
        return self.records["faulty_channel"]

    def advice(self, channels: tuple[int, int] = (1, 2)) -> dict[str, str]:
        """For each condition of these hops but "ok", a line that names the channels, the cause and the remedy.

        `channels` are the numbers by which the left and the right ear are known.
        """
        codes = self.records["condition"]
        advice = {}
        for code in set(codes.tolist()) - {OK}:
            last = self.records[np.flatnonzero(codes == code)[-1]]
            advice[CONDITIONS[code]] = advice_for(CONDITIONS[code], last["faulty_channel"], last["spacing"], channels)
        return advice

    @property
    def votes(self) -> Floats:
        """(37,) the hops' summed support for each direction. Sums of several results add."""
        return self.records["votes"].sum(axis=0, dtype=np.float64)

    @property
    def overall_azimuth(self) -> float:
        """The best single guess for these hops, active or not; NaN for silence or for faulty wiring."""
        conditions = ConditionLog()
        conditions.add(self)
        return np.nan if conditions.miswiring else best_azimuth(self.votes)
