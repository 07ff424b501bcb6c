"""Running a live stream for a command, until a signal stops it."""

import signal
import sys
from collections.abc import Sequence

from rtloc.cli.options import Format
from rtloc.cli.process import ENDING_SIGNALS, on_signals
from rtloc.live.display.view import View
from rtloc.live.fan_out import fan_out
from rtloc.live.stream import Stream
from rtloc.localization.schema import FIELDS, Fields
from rtloc.sinks.sink import Sink
from rtloc.sinks.stdout import StdoutSink


def follow(
    stream: Stream,
    view: View,
    format: Format | None,
    others: Sequence[Sink],
    seconds: float | None,
    keep_going: bool,
    fields: Fields = FIELDS,
) -> None:
    """Show or print a stream's estimates, and pass them to the `others`. `fan_out` explains when it ends."""
    on_signals([signal.SIGINT, *ENDING_SIGNALS], lambda *_: stream.stop())
    if format is Format.text or (format is None and sys.stdout.isatty()):
        from rtloc.live.display.dial import DialSink  # lines need not wait for the terminal library to load

        terminal: Sink = DialSink(view, stream.redraw)
    else:
        terminal = StdoutSink(format is Format.csv, fields)
    fan_out(stream, view, [terminal, *others], seconds, keep_going)
