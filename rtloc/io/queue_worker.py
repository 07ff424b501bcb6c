"""A consumer on a thread of its own, so that a slow one stalls nothing else."""

import threading
from collections.abc import Callable

from rtloc.io.bounded_queue import BoundedQueue


class QueueWorker[Item](BoundedQueue[Item]):
    """Calls `consume` with each item that it is offered, in order, and `finish` at the end or after an error."""

    def __init__(self, consume: Callable[[Item], object], capacity: int, finish: Callable[[], object]) -> None:
        super().__init__(capacity)
        self.error: Exception | None = None
        """What `consume` or `finish` raised. Nothing is consumed after that."""
        self._thread = threading.Thread(target=self._run, args=(consume, finish), daemon=True)
        self._thread.start()

    def close(self, timeout: float) -> bool:
        """Wait at most `timeout` seconds for the waiting items to be consumed, and return whether they were."""
        self.end()
        self._thread.join(timeout)
        return not self._thread.is_alive()

    def _run(self, consume: Callable[[Item], object], finish: Callable[[], object]) -> None:
        try:
            try:
                for item in self:
                    consume(item)
            finally:
                finish()
        except Exception as error:
            self.error = error
