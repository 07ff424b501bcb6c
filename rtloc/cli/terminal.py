"""Messages and progress, on standard error."""

import logging
import os
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rtloc.io.text import printable
from rtloc.progress import Report, quiet

_LOG_EVERY = 30.0  # seconds between lines of progress when nobody watches a terminal


def say(message: str) -> None:
    """One line for the user."""
    print(f"rtloc: {printable(message)}", file=sys.stderr, flush=True)


def hush_libraries() -> None:
    """From now on, keep what ALSA, JACK and LSL print by themselves off standard error."""
    sys.stderr = os.fdopen(os.dup(2), "w", buffering=1, encoding=sys.stderr.encoding, errors="backslashreplace")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


class Messages(logging.Handler):
    """Shows what the library has to say."""

    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage())


@contextmanager
def progress(log: bool = True) -> Iterator[Report]:
    """A bar in a terminal, once the work has taken a moment. Elsewhere a line now and then, if `log`."""
    if not sys.stderr.isatty():
        yield _logger() if log else quiet
        return
    from rich import console, progress

    columns = [progress.TextColumn("{task.description}", markup=False), *progress.Progress.get_default_columns()[1:]]
    terminal = console.Console(stderr=True, soft_wrap=True)
    bar = progress.Progress(*columns, console=terminal, transient=True, redirect_stdout=sys.stdout.isatty())
    task = bar.add_task("")
    shown = ""
    show_at = time.monotonic() + 0.5

    def report(stage: str, done: float, total: float) -> None:
        nonlocal shown
        if stage != shown:
            shown = stage
            bar.reset(task, start=True, description=printable(stage), total=total or None, completed=int(done))
        bar.update(task, completed=done)
        if time.monotonic() > show_at:
            bar.start()

    try:
        yield report
    finally:
        bar.stop()


def _logger() -> Report:
    due = time.monotonic() + _LOG_EVERY

    def report(stage: str, done: float, total: float) -> None:
        nonlocal due
        if time.monotonic() > due:
            due = time.monotonic() + _LOG_EVERY
            say(f"{stage}: {done:g} of {total:g}")

    return report


def table(rows: Sequence[Sequence[str]]) -> str:
    """Aligned columns under a header row: the first to the left, the rest to the right."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip() for row in cells
    )
