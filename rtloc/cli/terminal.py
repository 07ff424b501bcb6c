"""Messages and progress, on standard error."""

import logging
import os
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rtloc.io.text import printable
from rtloc.progress import Report, quiet

_LOG_INTERVAL_SECONDS = 30.0  # between lines of progress, when standard error is not a terminal


def say(message: str) -> None:
    """Print one line for the user."""
    print(f"rtloc: {printable(message)}", file=sys.stderr, flush=True)


def hush_libraries() -> None:
    """From now on, discard the messages that ALSA, JACK and LSL print directly to standard error."""
    sys.stderr = os.fdopen(os.dup(2), "w", buffering=1, encoding=sys.stderr.encoding, errors="backslashreplace")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


class Messages(logging.Handler):
    """Prints the library's log messages."""

    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage())


@contextmanager
def progress(log: bool = True) -> Iterator[Report]:
    """Show a progress bar after half a second. Without a terminal, print a line now and then if `log` is true."""
    if not sys.stderr.isatty():
        yield _logger() if log else quiet
        return
    from rich import console, progress

    columns = [progress.TextColumn("{task.description}", markup=False), *progress.Progress.get_default_columns()[1:]]
    terminal = console.Console(stderr=True, soft_wrap=True)
    bar = progress.Progress(*columns, console=terminal, transient=True, redirect_stdout=sys.stdout.isatty())
    task = bar.add_task("")
    shown_stage = ""
    show_at = time.monotonic() + 0.5

    def report(stage: str, done: float, total: float) -> None:
        nonlocal shown_stage
        if stage != shown_stage:
            shown_stage = stage
            bar.reset(task, start=True, description=printable(stage), total=total or None, completed=int(done))
        bar.update(task, completed=done)
        if time.monotonic() > show_at:
            bar.start()

    try:
        yield report
    finally:
        bar.stop()


def _logger() -> Report:
    due = time.monotonic() + _LOG_INTERVAL_SECONDS

    def report(stage: str, done: float, total: float) -> None:
        nonlocal due
        if time.monotonic() > due:
            due = time.monotonic() + _LOG_INTERVAL_SECONDS
            say(f"{stage}: {done:g} of {total:g}")

    return report


def table(rows: Sequence[Sequence[str]]) -> str:
    """Format rows as a table. The first column is aligned to the left, and the others to the right."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:], strict=True)] for row in cells)
    return "\n".join("  ".join(line).rstrip() for line in lines)
