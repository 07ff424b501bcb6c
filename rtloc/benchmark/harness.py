"""The latency of an estimate, split into algorithm, buffering and compute."""

import time
from collections.abc import Sequence

import numpy as np

from rtloc.benchmark.report import CALCULATED, MEASURED, REPORTED, Report
from rtloc.benchmark.stages import stage_shares
from rtloc.benchmark.timing import PERIOD, Streams, clip_hops, time_hops
from rtloc.dsp.resample import hop_end
from rtloc.grid import HOPS_PER_SECOND, Floats
from rtloc.live.sources import DeviceSource
from rtloc.localization.localizer import Localizer

_SETTLING_SECONDS = 0.5  # the start of a device's stream is not timed


def _block_waits(sample_rate: int, block_size: int) -> Floats:
    """Seconds for which each hop's last sample waits for its block to fill, over a minute."""
    ends = hop_end(np.arange(1, 60 * HOPS_PER_SECOND), sample_rate)
    return -ends % block_size / sample_rate


def measure(
    report: Report, localizers: Sequence[Localizer], block_size: int | None, hops: int, source: DeviceSource | None
) -> None:
    """Add the figures of one localizer, while the others run as load. With a `source`, its blocks set the pace."""
    first = localizers[0]
    blocks = clip_hops(first.sample_rate)
    tight = time_hops(first.process, blocks, hops, paced=False)
    shares = stage_shares(first, blocks, hops)
    waits = _block_waits(first.sample_rate, block_size) if block_size else np.zeros(1)
    report.add("algorithm: waiting for the hop to end, at most", 1e3 * PERIOD, "ms", CALCULATED)
    report.add("algorithm: resampling", 1e3 * (first.latency - PERIOD), "ms", CALCULATED)
    report.add("buffering: waiting for the block to fill, at most", 1e3 * waits.max(), "ms", CALCULATED)
    if source:
        with Streams([each.process for each in localizers[1:]], blocks, 10 * hops + 1000):
            compute, lateness = _time_device_blocks(first, source, hops)
        report.add("buffering: in the driver and the converter", 1e3 * source.latency, "ms", REPORTED)
        report.add("overflows", source.overflows, "times", REPORTED)
    else:
        with Streams([each.process for each in localizers], blocks, hops) as streams:
            compute, lateness, cpu = streams.result()
    report.add_spread("buffering: waking up", lateness - compute, "ms")
    report.add_compute("paced", compute)
    report.add_compute("tight loop", tight.compute)
    report.add("missed deadlines", (lateness > PERIOD).sum(), f"of {len(lateness)}")
    if not source:
        report.add("process CPU, paced, mean", 1e6 * cpu, "us")
        report.add("compute, paced, mean", 1e6 * compute.mean(), "us")
    total = first.latency + waits.max() + np.percentile(lateness, 99)
    report.add(
        "sound to estimate, at most, with p99 times, without the driver",
        1e3 * total,
        "ms",
        f"{CALCULATED} + {MEASURED}",
    )
    for stage, share in shares.items():
        report.add(f"stage: {stage}", share, "%")


def _time_device_blocks(localizer: Localizer, source: DeviceSource, hops: int) -> tuple[Floats, Floats]:
    """Time each block that completes a hop. Returns the compute times, and the times from arrival to result."""
    times = []
    done = 0
    localizer.reset()
    source.start()
    for audio, start, arrival in source.blocks():
        begun = time.perf_counter()
        count = len(localizer.process(audio))
        end = time.perf_counter()
        if count and start > _SETTLING_SECONDS * source.sample_rate:
            times.append((end - begun, end - arrival))
            if (done := done + count) >= hops:
                break
    compute, lateness = np.transpose(times)
    return compute, lateness
