"""Timing anything that takes audio a block at a time."""

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, islice
from typing import NamedTuple

import numpy as np

from rtloc.demo import CLIP
from rtloc.dsp.resample import hop_end
from rtloc.grid import HOPS_PER_SECOND, Floats
from rtloc.io.audio import read_audio

PERIOD = 1 / HOPS_PER_SECOND  # seconds
WARM_UP = 50  # hops

type Process = Callable[[Floats], object]


class Run(NamedTuple):
    """The times of a run, in seconds. The arrays have a value for each hop."""

    compute: Floats
    lateness: Floats
    """The time from when the block was due until it was done, including waking up and waiting for other threads."""
    cpu: float
    """The whole process's CPU time for each hop."""


def in_hops(audio: Floats, rate: int, sample_rate: int) -> list[Floats]:
    """Resample the whole seconds of `audio` from `rate` to `sample_rate`, in blocks that each complete one hop."""
    from scipy import signal

    seconds = len(audio) // rate
    audio = np.ascontiguousarray(signal.resample_poly(audio[: seconds * rate], sample_rate, rate), np.float32)
    return np.split(audio, hop_end(np.arange(1, seconds * HOPS_PER_SECOND), sample_rate))


def clip_hops(sample_rate: int) -> list[Floats]:
    """Cut the demo clip into blocks of one hop each."""
    audio, rate = read_audio(CLIP)
    return in_hops(audio, rate, sample_rate)


def time_hops(
    process: Process, blocks: Sequence[Floats], hops: int, paced: bool, stop: threading.Event | None = None
) -> Run:
    """Time hops in a tight loop, or `paced` at one block every 10 ms, when caches go cold as in live use."""
    stream = cycle(blocks)
    for block in islice(stream, WARM_UP):
        process(block)
    times = []
    cpu, due = time.process_time(), time.perf_counter()
    for block in islice(stream, hops):
        if paced:
            due += PERIOD
            time.sleep(max(due - time.perf_counter(), 0))
        start = time.perf_counter()
        process(block)
        end = time.perf_counter()
        times.append((end - start, end - (due if paced else start)))
        if stop and stop.is_set():
            break
    compute, lateness = np.transpose(times)
    return Run(compute, lateness, (time.process_time() - cpu) / len(times))


class Streams:
    """Paced streams, each on a thread of its own. They end after `hops`, or when the `with` block ends."""

    def __init__(self, processes: Sequence[Process], blocks: Sequence[Floats], hops: int) -> None:
        self._pool = ThreadPoolExecutor(max(len(processes), 1))
        self._stop = threading.Event()
        self._runs = [self._pool.submit(time_hops, process, blocks, hops, True, self._stop) for process in processes]

    def __enter__(self) -> Streams:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._pool.shutdown()

    def result(self) -> Run:
        """Wait for the streams to end, and return the times of all their hops as one run."""
        compute, lateness, cpu = zip(*(run.result() for run in self._runs), strict=True)
        return Run(np.concatenate(compute), np.concatenate(lateness), float(np.median(cpu)) / len(cpu))
