"""Working on the next files or blocks, on other cores, while one is being written out."""

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing

from rtloc.io.bounded_queue import BoundedQueue

_ITEMS_AHEAD = 64  # how many items each job may produce before they are taken


def cores(most: int) -> int:
    """How many workers to use, up to `most`."""
    return max(min(os.process_cpu_count() or 1, most), 1)


def _produce[Item](items: Generator[Item], queue: BoundedQueue[Item]) -> None:
    try:
        with closing(items):
            for item in items:
                if not queue.put(item):
                    break
    except BaseException as error:
        queue.end(error)
    else:
        queue.end()


def prefetch[Job, Item](
    work: Callable[[Job], Generator[Item]], jobs: Iterable[Job], workers: int
) -> Generator[Iterator[Item]]:
    """For each job in order, yield the items of `work(job)`. Up to `workers` jobs run at once, in bounded memory."""
    if workers == 1:
        yield from map(work, jobs)
        return
    running: deque[tuple[BoundedQueue[Item], threading.Thread]] = deque()
    try:
        for job in jobs:
            queue = BoundedQueue[Item](_ITEMS_AHEAD)
            thread = threading.Thread(target=_produce, args=(work(job), queue), daemon=True)
            thread.start()
            running.append((queue, thread))
            if len(running) == workers:
                yield iter(running[0][0])
                running.popleft()[0].abandon()
        while running:
            yield iter(running[0][0])
            running.popleft()[0].abandon()
    finally:
        for queue, _ in running:
            queue.abandon()
        for _, thread in running:
            thread.join(1)  # a thread that is blocked on a pipe is left behind
