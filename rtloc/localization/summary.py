"""A summary of a stream of estimates, in constant memory: who spoke when, and from where."""

from collections import Counter

from rtloc.grid import HOPS_PER_SECOND
from rtloc.localization.advice import ConditionLog
from rtloc.localization.estimates import Estimates
from rtloc.localization.turns import Turn, TurnFinder


def direction(azimuth: float) -> str:
    """Format an azimuth with its side, for example "+30° (left)"."""
    side = "ahead" if abs(azimuth) < 2.5 else "behind" if abs(azimuth) > 135 else "left" if azimuth > 0 else "right"
    return f"{azimuth:+z.0f}° ({side})"


def clock(seconds: float) -> str:
    """Format a time as minutes and seconds, for example "1:03.5"."""
    minutes, tenths = divmod(round(10 * seconds), 600)
    return f"{minutes}:{tenths / 10:04.1f}"


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def turn_line(turn: Turn) -> str:
    """Describe a turn in a line of a table."""
    times = f"{clock(turn.start):>7} to {clock(turn.end):>7}"
    return f"{times}  talker {turn.talker}  {direction(turn.bearing):>14}  confidence {turn.confidence:.2f}"


class Summary:
    """Finds the turns of one recording, and keeps each talker's totals."""

    def __init__(self, channels: tuple[int, ...]) -> None:
        self.seconds = 0.0
        self.conditions = ConditionLog(channels)
        self.finder = TurnFinder()
        self._turns: Counter[int] = Counter()
        self._talk_seconds: dict[int, float] = {}
        self._anyones_seconds = 0.0
        self._latest_end = 0.0

    def add(self, estimates: Estimates) -> list[Turn]:
        """Add the next hops, and return the turns that have become final."""
        self.seconds = round(self.seconds + len(estimates) / HOPS_PER_SECOND, 2)
        self.conditions.add(estimates)
        return self._count(self.finder.add(estimates.records))

    def finish(self) -> list[Turn]:
        """Return the remaining turns, at the end of the recording."""
        return self._count(self.finder.finish())

    def _count(self, turns: list[Turn]) -> list[Turn]:
        for turn in turns:
            self._turns[turn.talker] += 1
            self._talk_seconds[turn.talker] = self._talk_seconds.get(turn.talker, 0) + turn.end - turn.start
            self._anyones_seconds += max(turn.end - max(turn.start, self._latest_end), 0)
            self._latest_end = max(turn.end, self._latest_end)
        return turns

    def totals(self) -> list[str]:
        """Describe each talker's share of the time, and then the whole recording, in a line each."""
        if not self._turns:
            if self.conditions.miswiring:
                return [f"no direction in {self.seconds:.1f} s, since the wiring is faulty"]
            return [f"no talker in {self.seconds:.1f} s"]
        lines = [
            f"talker {talker} at {direction(self.finder.bearing_of(talker))}: {_counted(self._turns[talker], 'turn')}, "
            f"{seconds / self.seconds:.0%} of the time"
            for talker, seconds in sorted(self._talk_seconds.items())
        ]
        share = self._anyones_seconds / self.seconds
        return [*lines, f"{_counted(len(lines), 'talker')}; talking {share:.0%} of {self.seconds:.1f} s"]
