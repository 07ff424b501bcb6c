"""A consumer on a thread of its own, so that a slow one stalls nothing else."""

import threading
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Generic, TypeVar

Item = TypeVar("Item")


class QueueWorker(Generic[Item]):
    """Feeds `consume` in order. When more than `room` items wait, the oldest is skipped and counted."""

    def __init__(self, name: str, consume: Callable[[Item], object], room: int) -> None:
        self.name, self._consume, self._room = name, consume, room
        self.skipped = 0
        self.error: Exception | None = None
        """What `consume` raised. It gets nothing after that."""
        self._queue: SimpleQueue[Item | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)
        self._thread.start()

    def offer(self, item: Item) -> None:
        """Never waits."""
        if self._queue.qsize() >= self._room:
            with suppress(Empty):
                self._queue.get_nowait()
                self.skipped += 1
        self._queue.put(item)

    def close(self, patience: float) -> bool:
        """Let it finish what waits, for at most `patience` seconds. Returns whether it did."""
        self._queue.put(None)
        self._thread.join(patience)
        return not self._thread.is_alive()

    def _run(self) -> None:
        try:
            while (item := self._queue.get()) is not None:
                self._consume(item)
        except Exception as error:
            self.error = error
