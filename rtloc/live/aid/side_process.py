"""The aid's side chain in a process of its own. A short audio callback cannot spare the time or the GIL for a hop."""

import atexit
import gc
import multiprocessing
import pickle
import signal
import time
from typing import Any

import numpy as np

from rtloc.aid.exchange import Exchange, layout
from rtloc.aid.side_chain import Setup, SideChain
from rtloc.errors import RtlocError
from rtloc.grid import HOPS_PER_SECOND, Floats
from rtloc.jit.compile import record
from rtloc.jit.fence import acquire, publish
from rtloc.live.stream import MAX_LAG_SECONDS
from rtloc.processes import ENDING_SIGNALS, end_after

_COUNTS = record(written=np.int64, skipped=np.int64, spent=np.float64)  # in frames, hops and seconds
_RING_SECONDS = 1.0
_POLL_SECONDS = 0.5


class SideProcess:
    """Owns the shared memory. The audio callback gives it each block."""

    def __init__(self, setup: Setup, sample_rate: int, block_size: int) -> None:
        context = multiprocessing.get_context("spawn")
        frames = block_size * int(np.ceil(_RING_SECONDS * sample_rate / block_size))
        sizes = layout(setup.channels).itemsize, _COUNTS.itemsize, 4 * setup.channels * frames
        memory = [context.RawArray("B", size) for size in sizes]
        self.exchange, self.counts, self._ring = _views(sample_rate, setup.channels, memory)
        self._written = self.counts["written"]
        self._frames = 0
        self._hops = 0
        self._wake = context.Semaphore(0)
        self._ready = context.Semaphore(0)
        # Were the model an argument, it would fill the pipe, and `start` would hang on a child that fails early.
        try:
            pickled = pickle.dumps(setup)
        except (pickle.PicklingError, TypeError) as error:
            raise RtlocError(
                "live, your mask runs in another process, so it must be a function at the top level of a module"
            ) from error
        self._setup: Any = context.RawArray("c", len(pickled))
        self._setup.raw = pickled
        arguments = (self._setup, sample_rate, memory, self._wake, self._ready)
        self._process = context.Process(target=_run, args=arguments, name="rtloc side chain", daemon=True)

    def start(self) -> None:
        """Return once the first steering is posted."""
        publish(self._written, 0)  # so that no block has to wait for this kernel to load
        self._process.start()
        atexit.register(self.close)  # at exit, multiprocessing would wait for it to obey SIGTERM
        while not self._ready.acquire(timeout=_POLL_SECONDS):
            if not self.alive:
                raise RtlocError(
                    'the side chain did not start. In a script, call rtloc.wear under: if __name__ == "__main__"'
                )

    @property
    def alive(self) -> bool:
        """Whether it still runs."""
        return self._process.is_alive()

    def feed(self, block: Floats) -> None:
        """Take a block of the stream's size. It never waits."""
        at = self._frames % len(self._ring)
        self._ring[at : at + len(block)] = block
        self._frames += len(block)
        publish(self._written, self._frames)
        if (hops := self._frames * HOPS_PER_SECOND // self.exchange.sample_rate) > self._hops:
            self._hops = hops
            self._wake.release()

    def close(self) -> None:
        """End the process."""
        atexit.unregister(self.close)
        if self.alive:
            self._process.kill()
            self._process.join()


def _views(sample_rate: int, channels: int, memory: list[Any]) -> tuple[Exchange, Any, Floats]:
    return (
        Exchange(sample_rate, channels, memory[0]),
        np.frombuffer(memory[1], _COUNTS),
        np.frombuffer(memory[2], np.float32).reshape(-1, channels),
    )


def _run(packed: Any, rate: int, memory: list[Any], wake: Any, ready: Any) -> None:
    for number in (signal.SIGINT, *ENDING_SIGNALS):  # they reach the whole group, but the parent ends this process
        signal.signal(number, signal.SIG_IGN)
    if parent := multiprocessing.parent_process():
        end_after(parent.join)
    setup = pickle.loads(packed.raw)
    exchange, counts, ring = _views(rate, setup.channels, memory)
    written, skipped, spent = (counts[name] for name in ("written", "skipped", "spent"))
    side_chain = SideChain(setup, exchange)
    read = acquire(written)
    gc.freeze()
    ready.release()
    while wake.acquire():  # with a timeout, macOS would poll, and wake up to 5 ms late
        begun = time.perf_counter()
        end = acquire(written)
        if end - read > MAX_LAG_SECONDS * rate + side_chain.capacity:  # filters for old sound are of no use
            hops = (end - read) * HOPS_PER_SECOND // rate - 1
            read = read + hops * rate // HOPS_PER_SECOND
            side_chain.hop = side_chain.hop + hops
            skipped += hops
        while read < end:
            at = read % len(ring)
            piece = ring[at : at + min(end - read, side_chain.capacity)]
            side_chain.feed(piece)
            read += len(piece)
        spent += time.perf_counter() - begun
