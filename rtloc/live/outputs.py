"""Feeding other programs: lines on standard output, OSC and LSL. docs/live.md gives the formats."""

import logging
import math
import os
import socket
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rtloc import rows
from rtloc.dsp.conditions import CONDITIONS
from rtloc.errors import RtlocError
from rtloc.estimates import Estimates
from rtloc.extras import require
from rtloc.grid import HOPS_PER_SECOND, MAX_TALKERS
from rtloc.live.clock import WallClock

LSL_CHANNELS = ("time", "azimuth", "confidence", "active", "talker_1", "talker_2", "talker_3", "condition")


class Update(NamedTuple):
    """Some hops, and the wall-clock time at which stream time was 0."""

    estimates: Estimates
    epoch: float


Consumer = Callable[[Update], object]


def lines(csv: bool) -> Consumer:
    """Write each hop to standard output at once, with its wall-clock time."""
    header = rows.csv_header("wall_time") if csv else ""

    def write(update: Update) -> None:
        nonlocal header
        stamps = [f"{update.epoch + seconds:.3f}" for seconds in update.estimates.time.tolist()]
        text = (
            rows.csv_lines(update.estimates, stamps) if csv else rows.json_lines(update.estimates, "wall_time", stamps)
        )
        content, header = (header + text).encode(), ""
        while content:  # not through sys.stdout, whose lock a stuck write would still hold at exit
            content = content[os.write(sys.stdout.fileno(), content) :]

    return write


@dataclass(frozen=True)
class Table:
    """A beamformer's directions: index 0 points at `first` degrees, and each next one `step` further."""

    first: float
    step: float
    count: int

    @classmethod
    def parse(cls, text: str) -> "Table":
        """From "FIRST,STEP,COUNT"."""
        try:
            first, step, count = text.split(",")
            table = cls(float(first), float(step), int(count))
            if abs(table.first) <= 360 and 0 < abs(table.step) <= 360 and 1 <= table.count <= 3601:
                return table
        except ValueError:
            pass
        raise RtlocError(f"--osc-table {text} is not a table. Give FIRST,STEP,COUNT, for example -90,5,37")

    def index(self, azimuth: float) -> int:
        """The entry nearest to an azimuth, around the circle."""
        return int(np.abs((self.first + self.step * np.arange(self.count) - azimuth + 180) % 360 - 180).argmin())


def host_and_port(address: str, option: str) -> tuple[str, int]:
    """From "HOST:PORT", or from "PORT" on this machine alone."""
    host, _, port = address.rpartition(":")
    if not port.isdecimal() or not 1 <= int(port) <= 65535:
        raise RtlocError(f"{option} {address} has no port. Give PORT or HOST:PORT, for example 7777")
    return host.strip("[]") or "127.0.0.1", int(port)


def osc(address: str, table: Table | None) -> Consumer:
    """Send each hop to "PORT" on this machine or to "HOST:PORT": messages of one finite float each."""
    require("osc")
    from pythonosc.udp_client import SimpleUDPClient

    try:
        client = SimpleUDPClient(*host_and_port(address, "--osc"))
    except (socket.gaierror, UnicodeError) as error:
        raise RtlocError(f"--osc {address}: the host is unknown. Check its name") from error

    def send(update: Update) -> None:
        hops = update.estimates
        for hop in range(len(hops)):
            azimuth = hops.azimuth[hop]
            values = {"azimuth": azimuth, "confidence": hops.confidence[hop], "active": hops.active[hop]}
            for column in range(MAX_TALKERS):
                talker = hops.talkers[hop, column]
                values |= {f"talker{column + 1}/azimuth": talker, f"talker{column + 1}/present": talker == talker}
            # Until it gets an index, a beamformer uses its first direction, which in openMHA's table is behind.
            values |= {"index": table.index(0.0 if math.isnan(azimuth) else azimuth)} if table else {}
            values |= {"condition": CONDITIONS.index(hops.condition[hop]), "time": hops.time[hop]}
            try:
                for name, value in values.items():
                    if math.isfinite(value):
                        client.send_message(f"/rtloc/{name}", float(value))
            except OSError:  # the network is down or its buffer is full; the next hop tries again
                return

    return send


def lsl(name: str) -> Consumer:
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
