"""Running a live stream for a command: signals, the display, and sinks that may be slow or fail."""

import signal
import sys
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

from rtloc.cli.options import Format
from rtloc.cli.process import ENDING_SIGNALS, on_signals, reader_left
from rtloc.cli.terminal import describe, say
from rtloc.errors import RtlocError
from rtloc.io.queue_worker import QueueWorker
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
        workers = [QueueWorker(name, consume, room) for name, consume in consumers.items()]
        stack.callback(_finish, workers)
        show = _display(view, stack) if format is Format.text else None
        try:
            _hand_on(stream, view, workers, show, seconds, keep_going)
        except (RtlocError, OSError):
            raise
        except Exception as error:
            raise RtlocError(f"the worker failed: {error!r}") from error


def _hand_on(
    stream: Stream,
    view: View,
    workers: list[QueueWorker[Any]],
    show: QueueWorker[float] | None,
    seconds: float | None,
    keep_going: bool,
) -> None:
    """Hand each result on, until the stream ends or nobody is left to take it."""
    drawn = 0.0
    for estimates in stream.steps():
        now = stream.health.seconds
        if len(estimates):
            update = Update(estimates, stream.epoch)
            for worker in workers:
                worker.offer(update)
            view.add(stream, estimates)
        if show and now > drawn + stream.redraw:
            show.offer(drawn := now)
        for worker in [worker for worker in (*workers, show) if worker and worker.error]:
            _raise_failure(worker)
            workers.remove(worker)
            if not workers and not keep_going:
                return
        if seconds is not None and now >= seconds:
            return


def _raise_failure(worker: QueueWorker[Any]) -> None:
    if worker.error and not (worker.name == _STDOUT and reader_left(worker.error)):
        raise RtlocError(f"{worker.name} failed: {describe(worker.error)}") from worker.error


def _finish(workers: list[QueueWorker[Any]]) -> None:
    for worker in workers:
        worker.close(patience=0.5)
        _raise_failure(worker)
        if worker.skipped:
            say(f"{worker.name} was read too slowly, and missed {worker.skipped} results")


def _display(view: View, stack: ExitStack) -> QueueWorker[float]:
    """A worker that redraws the terminal."""
    from rich.live import Live

    from rtloc.live.display.dial import draw

    screen = Live(draw(None), auto_refresh=False, redirect_stderr=sys.stderr.isatty())
    screen.start()
    worker = QueueWorker[float]("the display", lambda _: screen.update(draw(view.snapshot()), refresh=True), room=1)

    @stack.callback
    def stop() -> None:
        if worker.close(patience=0.5):  # a frozen terminal must not hold up the end
            screen.stop()

    return worker
