"""Estimates as Open Sound Control messages. docs/live.md gives the addresses."""

import math
import socket
from dataclasses import dataclass

import numpy as np

from rtloc.dsp.checks.conditions import CONDITIONS
from rtloc.errors import RtlocError
from rtloc.extras import require
from rtloc.grid import MAX_TALKERS
from rtloc.sinks.update import Consumer, Update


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


def osc_sink(address: str, table: Table | None) -> Consumer:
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
