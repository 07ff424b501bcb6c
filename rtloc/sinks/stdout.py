"""Live estimates as lines on standard output."""

import os
import sys

from rtloc.io.os_errors import reader_left
from rtloc.localization.schema import Fields
from rtloc.sinks import lines
from rtloc.sinks.sink import ReaderLeft, Sink, Update


class StdoutSink(Sink):
    """Writes each hop at once, with its wall-clock time, as CSV or as JSON."""

    name = "standard output"

    def __init__(self, csv: bool, fields: Fields) -> None:
        self._fields = fields
        self._csv = csv
        self._header = lines.csv_header("wall_time", fields) if csv else ""

    def write(self, update: Update) -> None:
        hops = update.estimates
        stamps = [f"{update.epoch + seconds:.3f}" for seconds in hops.time.tolist()]
        fields = self._fields
        text = (
            lines.csv_lines(hops, stamps, fields) if self._csv else lines.json_lines(hops, "wall_time", stamps, fields)
        )
        content = (self._header + text).encode()
        self._header = ""
        try:
            while content:  # not through sys.stdout, whose lock a stuck write would still hold at exit
                content = content[os.write(sys.stdout.fileno(), content) :]
        except OSError as error:
            if reader_left(error):
                raise ReaderLeft from error
            raise

    def close(self) -> None:
        """Standard output stays open, and nothing is buffered."""
