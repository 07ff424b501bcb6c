"""A device's true round trip, through a cable from its output to its input."""

import numpy as np
from scipy import signal

from rtloc.benchmark.report import REPORTED, Report
from rtloc.errors import RtlocError
from rtloc.grid import Floats
from rtloc.live.aid.duplex import DuplexSource

_BURSTS = 5
_BURST_SECONDS = 0.1
_PERIOD_SECONDS = 0.7  # a round trip must be shorter than the gap between bursts
_PEAK_LEVEL = 0.03  # -30 dBFS
_MIN_CORRELATION = 0.4  # between a burst and the recording, for the burst to count as found


def delay_of(burst: Floats, recorded: Floats) -> int | None:
    """The sample of `recorded` at which `burst` starts, with either polarity; None if it is not there."""
    products = np.abs(signal.correlate(recorded, burst, "valid"))
    at = int(products.argmax())
    threshold = _MIN_CORRELATION * np.linalg.norm(burst) * np.linalg.norm(recorded[at : at + len(burst)])
    return at if products[at] > threshold else None


def round_trip(report: Report, source: DuplexSource) -> None:
    """Play quiet bursts of noise, and add their measured delay and the driver's stated latency to the report."""
    rate = source.sample_rate
    length, period = round(_BURST_SECONDS * rate), round(_PERIOD_SECONDS * rate)
    noise = signal.lfilter([1], [1, -0.5], np.random.default_rng(0).standard_normal((_BURSTS, length)))
    bursts = noise * np.hanning(length) * (_PEAK_LEVEL / np.abs(noise).max())
    sound = np.pad(bursts, ((1, 1), (0, period - length))).ravel()
    played = 0

    def play(recorded: Floats, out: Floats) -> None:
        nonlocal played
        out[:] = sound.take(range(played, played + len(out)), mode="clip")[:, None]
        played += len(out)

    source.connect(play)
    source.start()
    blocks = []
    for audio, start, _ in source.blocks():
        blocks.append(audio[:, :2])
        if start + len(audio) >= (_BURSTS + 1) * period:
            break
    both = np.nan_to_num(np.concatenate(blocks)[period : (_BURSTS + 1) * period].astype(float), posinf=0, neginf=0)
    delays: list[int] = []
    for recorded in both.T:  # the channel with the most bursts counts, so a mono cable is enough
        found = [delay_of(*pair) for pair in zip(bursts, recorded.reshape(_BURSTS, -1), strict=True)]
        delays = max(delays, [delay for delay in found if delay is not None], key=len)
    if len(delays) <= _BURSTS // 2:
        raise RtlocError(
            f"the test sound did not come back through {source.name}. Check the cable, the channels and the volume"
        )
    report.add("round trip through the cable, median", 1e3 * np.median(delays) / rate, "ms")
    report.add("round trip through the cable, range", 1e3 * np.ptp(delays) / rate, "ms")
    report.add("round trip, by the driver's own account", 1e3 * source.latency, "ms", REPORTED)
