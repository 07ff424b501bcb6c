"""Working on the next files or blocks, on other cores, while one is being written out."""

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, suppress
from queue import Full, Queue
from typing import Generic, TypeVar

Job = TypeVar("Job")
Item = TypeVar("Item")
_ROOM = 64  # items that a job may be ahead
_POLL = 0.1  # seconds


def cores(most: int) -> int:
    """How many workers to use, up to `most`."""
    return max(min(os.cpu_count() or 1, most), 1)


class _Ahead(Generic[Item]):
    """Runs a generator on a thread. Iterating gives its items, or raises what it raised."""

    def __init__(self, items: Generator[Item, None, None], stop: threading.Event) -> None:
        self._queue: Queue[tuple[Item] | BaseException | None] = Queue(_ROOM)
        self._stop, self.thread = stop, threading.Thread(target=self._run, args=[items], daemon=True)
        self.thread.start()

    def _put(self, entry: tuple[Item] | BaseException | None) -> bool:
        while not self._stop.is_set():
            with suppress(Full):
                self._queue.put(entry, timeout=_POLL)
                return True
        return False

    def _run(self, items: Generator[Item, None, None]) -> None:
        try:
            with closing(items):
                if all(self._put((item,)) for item in items):
                    self._put(None)
        except BaseException as error:
            self._put(error)

    def __iter__(self) -> Iterator[Item]:
        while (entry := self._queue.get()) is not None:
            if isinstance(entry, BaseException):
                raise entry
            yield entry[0]


def in_turn(
    work: Callable[[Job], Generator[Item, None, None]], jobs: Iterable[Job], workers: int
) -> Generator[Iterator[Item], None, None]:
    """For each job in order, the items of `work(job)`. Up to `workers` jobs run at once, in bounded memory."""
    if workers == 1:
        yield from map(work, jobs)
        return
    running, stop = deque[_Ahead[Item]](), threading.Event()
    try:
        for job in jobs:
            running.append(_Ahead(work(job), stop))
            if len(running) == workers:
                yield iter(running[0])
                running.popleft()
        while running:
            yield iter(running[0])
            running.popleft()
    finally:
        stop.set()
        for each in running:
            each.thread.join(1)  # one that waits for a pipe is left behind
