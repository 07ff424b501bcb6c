"""Timing anything that takes audio a hop at a time."""

import time
from collections.abc import Callable, Sequence
from itertools import cycle, islice

import numpy as np
import soundfile
from scipy import signal

from rtloc.demo import CLIP
from rtloc.grid import HOPS_PER_SECOND, Floats

PERIOD = 1 / HOPS_PER_SECOND
WARM_UP = 50  # hops

Process = Callable[[Floats], object]


def clip_hops(sample_rate: int) -> list[Floats]:
    """The demo clip at a sample rate, cut so that each block completes exactly one hop. It lasts whole seconds."""
    audio, rate = soundfile.read(CLIP, dtype="float32")
    seconds = len(audio) // rate
    audio = np.ascontiguousarray(signal.resample_poly(audio[: seconds * rate], sample_rate, rate), np.float32)
    return np.split(audio, -(-np.arange(1, seconds * HOPS_PER_SECOND) * sample_rate // HOPS_PER_SECOND))


def time_hops(process: Process, blocks: Sequence[Floats], hops: int, paced: bool) -> dict[str, float]:
    """Microseconds a hop, in a tight loop or `paced` at one block every 10 ms, when caches go cold as in live use.

    A deadline is missed when a hop ends more than 10 ms after its block was due, whether from work or a late wake-up.
    """
    stream = cycle(blocks)
    for block in islice(stream, WARM_UP):
        process(block)
    durations, missed = np.zeros(hops), 0
    cpu, due = time.process_time(), time.perf_counter()
    for hop, block in enumerate(islice(stream, hops)):
        if paced:
            due += PERIOD
            time.sleep(max(due - time.perf_counter(), 0))
        start = time.perf_counter()
        process(block)
        end = time.perf_counter()
        durations[hop] = end - start
        missed += end - (due if paced else start) > PERIOD
    cpu = time.process_time() - cpu
    figures = {"median": np.median(durations), "mean": durations.mean(), "p99": np.percentile(durations, 99)}
    figures |= {"max": durations.max(), "cpu": cpu / hops}
    return {"hops": hops, "missed": missed} | {f"{name}_us": round(1e6 * float(x), 1) for name, x in figures.items()}
