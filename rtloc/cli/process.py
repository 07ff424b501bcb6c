"""A command's process: its standard streams, and the signals that end it."""

import io
import os
import signal
import sys
from collections.abc import Callable
from types import FrameType

from rtloc.processes import ENDING_SIGNALS


class Terminated(KeyboardInterrupt):
    """Raised by a signal that ends the process, so that partial files and workers are cleaned up as on Ctrl-C."""

    def __init__(self, number: int) -> None:
        self.number = number


def _terminate(number: int, frame: FrameType | None) -> None:
    on_signals(ENDING_SIGNALS, lambda *_: None)  # a second signal must not cut the cleaning up short
    raise Terminated(number)


def on_signals(numbers: list[signal.Signals], handler: Callable[[int, FrameType | None], None]) -> None:
    """Install a handler for signals. A signal that is being ignored, as under nohup, stays so unless it is SIGINT."""
    for number in numbers:
        if number == signal.SIGINT or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, handler)


def prepare() -> None:
    """Make the signals that end a process raise `Terminated`, and make the standard streams safe to use."""
    on_signals(ENDING_SIGNALS, _terminate)
    # A closed stream's file descriptor would go to the next file that is opened, so the null device is opened in its
    # place. For standard output it is opened read-only, so that printing a result fails instead of losing it silently.
    for name, flags, mode in (("stdin", os.O_RDONLY, "r"), ("stdout", os.O_RDONLY, "w"), ("stderr", os.O_WRONLY, "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, os.fdopen(os.open(os.devnull, flags), mode))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
