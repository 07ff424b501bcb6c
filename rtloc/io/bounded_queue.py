"""The queue through which any of rtloc's threads passes items, its end or its error to another."""

import threading
from collections.abc import Iterator
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import NamedTuple


class _End(NamedTuple):
    error: BaseException | None


class BoundedQueue[Item]:
    """Holds at most `capacity` items, from one producer for one consumer. The consumer iterates over it."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        # A SimpleQueue takes no Python lock, which suits an audio callback.
        self._entries: SimpleQueue[Item | _End] = SimpleQueue()
        self._taken = threading.Event()
        self._ended = False
        self._abandoned = False
        self.skipped = 0

    def offer(self, item: Item) -> None:
        """Add an item without waiting. If the queue is full, the oldest item is skipped and counted."""
        if self._ended:
            return
        if self._entries.qsize() >= self._capacity:
            with suppress(Empty):
                self._entries.get_nowait()
                self.skipped += 1
        self._entries.put(item)

    def put(self, item: Item) -> bool:
        """Wait for space, and add an item. Returns False if the consumer has abandoned the queue."""
        while True:
            self._taken.clear()
            if self._abandoned:
                return False
            if self._entries.qsize() < self._capacity:
                self._entries.put(item)
                return True
            self._taken.wait()

    def end(self, error: BaseException | None = None) -> None:
        """End the consumer's iteration after the items so far. An `error` is raised there."""
        self._ended = True
        self._entries.put(_End(error))

    def abandon(self) -> None:
        """Tell a producer that uses `put` that no more items will be taken."""
        self._abandoned = True
        self._taken.set()

    def __iter__(self) -> Iterator[Item]:
        while (item := self.take()) is not None:
            yield item

    def take(self, timeout: float | None = None) -> Item | None:
        """Wait for the next item; None is the end. Raises the producer's error, or `queue.Empty` after `timeout`."""
        entry = self._entries.get(timeout=timeout)
        self._taken.set()
        if not isinstance(entry, _End):
            return entry
        if entry.error:
            raise entry.error
        return None
