"""Running a live stream for a command: signals, the display, and outlets that may be slow or fail."""

import signal
import sys
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

from rtloc.cli.options import Format
from rtloc.cli.process import ENDING_SIGNALS, on_signals, reader_left
from rtloc.cli.terminal import describe, say
from rtloc.errors import RtlocError
from rtloc.io.queue_worker import Outlet
from rtloc.live.display.view import View
from rtloc.live.listener import Stream
from rtloc.sinks.stdout import stdout_sink
from rtloc.sinks.update import Consumer, Update

_ROOM = 1.0  # seconds of estimates that wait for a slow consumer
_STDOUT = "standard output"


def follow(
    stream: Stream,
    view: View,
    format: Format | None,
    others: Mapping[str, Consumer],
    seconds: float | None,
    keep_going: bool,
) -> None:
    """Show or print a stream's estimates, and feed `others`. It ends with its last reader, or will `keep_going`."""
    format = format or (Format.text if sys.stdout.isatty() else Format.jsonl)
    consumers = ({} if format is Format.text else {_STDOUT: stdout_sink(format is Format.csv)}) | dict(others)
    on_signals([signal.SIGINT, *ENDING_SIGNALS], lambda *_: stream.stop())
    room = max(round(_ROOM * min(stream.source.sample_rate / stream.source.block_size, 100)), 2)
    with ExitStack() as stack:
        outlets = [Outlet(name, consume, room) for name, consume in consumers.items()]
        stack.callback(_finish, outlets)
        show = _display(view, stack) if format is Format.text else None
        try:
            _hand_on(stream, view, outlets, show, seconds, keep_going)
        except (RtlocError, OSError):
            raise
        except Exception as error:
            raise RtlocError(f"the worker failed: {error!r}") from error


def _hand_on(
    stream: Stream,
    view: View,
    outlets: list[Outlet[Any]],
    show: Outlet[float] | None,
    seconds: float | None,
    keep_going: bool,
) -> None:
    """Hand each result on, until the stream ends or nobody is left to take it."""
    drawn = 0.0
    for estimates in stream.steps():
        now = stream.health.seconds
        if len(estimates):
            update = Update(estimates, stream.epoch)
            for outlet in outlets:
                outlet.offer(update)
            view.add(stream, estimates)
        if show and now > drawn + stream.redraw:
            show.offer(drawn := now)
        for outlet in [outlet for outlet in (*outlets, show) if outlet and outlet.error]:
            _raise_failure(outlet)
            outlets.remove(outlet)
            if not outlets and not keep_going:
                return
        if seconds is not None and now >= seconds:
            return


def _raise_failure(outlet: Outlet[Any]) -> None:
    if outlet.error and not (outlet.name == _STDOUT and reader_left(outlet.error)):
        raise RtlocError(f"{outlet.name} failed: {describe(outlet.error)}") from outlet.error


def _finish(outlets: list[Outlet[Any]]) -> None:
    for outlet in outlets:
        outlet.close(patience=0.5)
        _raise_failure(outlet)
        if outlet.skipped:
            say(f"{outlet.name} was read too slowly, and missed {outlet.skipped} results")


def _display(view: View, stack: ExitStack) -> Outlet[float]:
    """An outlet that redraws the terminal."""
    from rich.live import Live

    from rtloc.live.display.dial import draw

    screen = Live(draw(None), auto_refresh=False, redirect_stderr=sys.stderr.isatty())
    screen.start()
    outlet = Outlet[float]("the display", lambda _: screen.update(draw(view.snapshot()), refresh=True), room=1)

    @stack.callback
    def stop() -> None:
        if outlet.close(patience=0.5):  # a frozen terminal must not hold up the end
            screen.stop()

    return outlet
