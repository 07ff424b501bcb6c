"""Running a live stream into sinks, any of which may be slow or may fail."""

import logging
from collections.abc import Sequence

from rtloc.errors import RtlocError
from rtloc.grid import HOPS_PER_SECOND
from rtloc.io.os_errors import describe
from rtloc.io.queue_worker import QueueWorker
from rtloc.live.display.view import View
from rtloc.live.stream import Stream
from rtloc.sinks.sink import ReaderLeft, Sink, Update

_BACKLOG_SECONDS = 1.0  # the estimates of this much audio may be queued for a slow sink
_CLOSING_SECONDS = 0.5  # the longest wait for a stuck sink to close


class _RunningSink:
    """A sink on its own thread."""

    def __init__(self, sink: Sink, backlog: int) -> None:
        self._sink = sink
        self._worker = QueueWorker(sink.write, 1 if sink.interval else backlog, sink.close)
        self._due = sink.interval or 0.0

    def offer(self, update: Update, seconds: float) -> None:
        if self._sink.interval is None:
            if len(update.estimates):
                self._worker.offer(update)
        elif seconds > self._due:
            self._due = seconds + self._sink.interval
            self._worker.offer(update)

    def check(self) -> bool:
        """Raise if the sink has failed. Otherwise return whether it still has a reader."""
        error = self._worker.error
        if error and not isinstance(error, ReaderLeft):
            raise RtlocError(f"{self._sink.name} failed: {describe(error)}") from error
        return not error

    def close(self) -> None:
        self._worker.close(_CLOSING_SECONDS)
        if not self._worker.error and self._worker.skipped and not self._sink.interval:
            message = "%s was read too slowly, and missed %d results"
            logging.getLogger("rtloc").warning(message, self._sink.name, self._worker.skipped)


def fan_out(stream: Stream, view: View, sinks: Sequence[Sink], seconds: float | None, keep_going: bool) -> None:
    """Pass a stream's estimates to the displays' `view` and to every sink, and close the sinks at the end.

    It returns when the stream ends or after `seconds`. Unless `keep_going` is true, it also returns when no sink has a
    reader left.
    """
    updates_per_second = min(stream.source.sample_rate / stream.source.delivery_size, HOPS_PER_SECOND)
    running = [_RunningSink(sink, max(round(_BACKLOG_SECONDS * updates_per_second), 2)) for sink in sinks]
    try:
        for estimates in stream.steps():
            if len(estimates):
                view.add(stream, estimates)
            update = Update(estimates, stream.epoch)
            with_readers = [sink for sink in running if sink.check()]
            for sink in with_readers:
                sink.offer(update, stream.health.seconds)
            if not (with_readers or keep_going) or (seconds is not None and stream.health.seconds >= seconds):
                break
    except RtlocError, OSError:
        raise
    except Exception as error:
        raise RtlocError(f"the worker failed: {error!r}") from error
    finally:
        for sink in running:
            sink.close()
    for sink in running:
        sink.check()
