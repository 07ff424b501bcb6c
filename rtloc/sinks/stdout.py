"""Live estimates as lines on standard output."""

import os
import sys

from rtloc.sinks import lines
from rtloc.sinks.update import Consumer, Update


def stdout_sink(csv: bool) -> Consumer:
    """Write each hop to standard output at once, with its wall-clock time."""
    header = lines.csv_header("wall_time") if csv else ""

    def write(update: Update) -> None:
        nonlocal header
        stamps = [f"{update.epoch + seconds:.3f}" for seconds in update.estimates.time.tolist()]
        text = (
            lines.csv_lines(update.estimates, stamps)
            if csv
            else lines.json_lines(update.estimates, "wall_time", stamps)
        )
        content, header = (header + text).encode(), ""
        while content:  # not through sys.stdout, whose lock a stuck write would still hold at exit
            content = content[os.write(sys.stdout.fileno(), content) :]

    return write
