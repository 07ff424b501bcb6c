"""Estimates as a Lab Streaming Layer stream."""

import logging
import time

import numpy as np

from rtloc.dsp.checks.conditions import CONDITIONS
from rtloc.errors import RtlocError
from rtloc.extras import require
from rtloc.grid import HOPS_PER_SECOND
from rtloc.io.wall_clock import WallClock
from rtloc.sinks.update import Consumer, Update

LSL_CHANNELS = ("time", "azimuth", "confidence", "active", "talker_1", "talker_2", "talker_3", "condition")


def lsl_sink(name: str) -> Consumer:
    """Offer the hops as a Lab Streaming Layer stream, each stamped with the LSL time at which it was captured."""
    require("lsl")
    try:
        import pylsl
    except RuntimeError as error:
        raise RtlocError("pylsl cannot find liblsl. Install that library, or set PYLSL_LIB to it") from error
    if not name:
        raise RtlocError("--lsl needs a name for the stream, for example --lsl rtloc")
    info = pylsl.StreamInfo(name, "Azimuth", len(LSL_CHANNELS), HOPS_PER_SECOND, pylsl.cf_double64, f"rtloc {name}")
    info.set_channel_labels(list(LSL_CHANNELS))
    outlet = pylsl.StreamOutlet(info, max_buffered=10)
    logging.getLogger("rtloc").warning(
        "the LSL stream %s listens on every network interface, open to anyone there", name
    )
    wall_clock = WallClock()

    def push(update: Update) -> None:
        hops, epoch = update.estimates, update.epoch - wall_clock.at(time.perf_counter()) + pylsl.local_clock()
        codes = [CONDITIONS.index(condition) for condition in hops.condition]
        for sample in np.column_stack([hops.time, hops.azimuth, hops.confidence, hops.active, hops.talkers, codes]):
            outlet.push_sample(sample.tolist(), epoch + sample[0])

    return push
