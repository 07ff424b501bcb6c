"""What `rtloc locate` writes for one recording, in each of its formats."""

import json
from itertools import repeat
from pathlib import Path
from typing import TextIO

from rtloc.cli.options import LocateFormat
from rtloc.io.files import name_of
from rtloc.io.text import printable, spreadsheet_text
from rtloc.localization.advice import ConditionLog
from rtloc.localization.estimates import Estimates
from rtloc.localization.schema import fields_for
from rtloc.localization.summary import Summary, turn_line
from rtloc.localization.turns import Turn
from rtloc.sinks import labels, lines


class HopOutput:
    """Writes a line for each hop, as CSV or JSON."""

    def __init__(
        self, out: TextIO, format: LocateFormat, path: Path, channels: tuple[int, ...], with_yaw: bool
    ) -> None:
        self._out = out
        self._format = format
        self._path = path
        self._fields = fields_for(with_yaw)
        self._conditions = ConditionLog(channels)

    def add(self, estimates: Estimates) -> None:
        """Write the next hops."""
        self._conditions.add(estimates)
        if self._format is LocateFormat.csv:
            name = spreadsheet_text(str(self._path)).replace('"', '""')
            self._out.write(lines.csv_lines(estimates, repeat(f'"{name}"'), self._fields))
        else:
            self._out.write(lines.json_lines(estimates, "file", repeat(json.dumps(str(self._path))), self._fields))

    def finish(self) -> None:
        """Log what was wrong with the input."""
        self._out.flush()
        self._conditions.warn(name_of(self._path))


class TurnOutput:
    """Writes the turns: as text while they are found, or at the end as labels. RTTM calls the recording `label`."""

    def __init__(
        self, out: TextIO, format: LocateFormat, path: Path, channels: tuple[int, ...], with_yaw: bool, label: str
    ) -> None:
        self._out = out
        self._format = format
        self._path = path
        self._label = label
        self._summary = Summary(channels)
        self._turns: list[Turn] = []
        if format is LocateFormat.text:
            out.write(printable(path) + ", by bearing in the room" * with_yaw + "\n")

    def add(self, estimates: Estimates) -> None:
        """Take the next hops."""
        self._take(self._summary.add(estimates))

    def _take(self, turns: list[Turn]) -> None:
        if self._format is LocateFormat.text:
            self._out.writelines(f"  {turn_line(turn)}\n" for turn in turns)
        else:
            self._turns += turns

    def finish(self) -> None:
        """Write the rest, and log what was wrong with the input."""
        summary = self._summary
        self._take(summary.finish())
        match self._format:
            case LocateFormat.rttm:
                text = labels.rttm(self._turns, self._label)
            case LocateFormat.audacity:
                text = labels.audacity(self._turns)
            case LocateFormat.textgrid:
                text = labels.textgrid(self._turns, summary.seconds)
            case LocateFormat.vtt:
                text = labels.vtt(self._turns)
            case _:
                text = "".join(f"  {line}\n" for line in summary.totals())
        self._out.write(text)
        self._out.flush()
        summary.conditions.warn(name_of(self._path))
        summary.finder.warn(name_of(self._path))
