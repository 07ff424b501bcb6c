"""Estimates as Open Sound Control messages. docs/live.md gives the addresses."""

import math
import socket
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from rtloc.errors import RtlocError
from rtloc.extras import require
from rtloc.localization.estimates import Estimates
from rtloc.localization.schema import FIELDS, Fields
from rtloc.sinks.sink import Sink, Update

_LAST_MESSAGES = ("condition", "time")  # sent last in each hop, so that a receiver can tell where the hop ends


@dataclass(frozen=True)
class Table:
    """A beamformer's directions: index 0 points at `first` degrees, and each next one `step` further."""

    first: float
    step: float
    count: int

    @classmethod
    def parse(cls, text: str) -> Table:
        """Parse "FIRST,STEP,COUNT"."""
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
    """Parse "HOST:PORT". A bare "PORT" means 127.0.0.1."""
    host, _, port = address.rpartition(":")
    if not port.isdecimal() or not 1 <= int(port) <= 65535:
        raise RtlocError(f"{option} {address} has no port. Give PORT or HOST:PORT, for example 7777")
    return host.strip("[]") or "127.0.0.1", int(port)


class OscSink(Sink):
    """Sends each hop to "PORT" on this machine, or to "HOST:PORT", as messages of one finite float each."""

    name = "OSC"

    def __init__(self, address: str, table: Table | None, fields: Fields = FIELDS) -> None:
        require("osc")
        from pythonosc.udp_client import SimpleUDPClient

        self._table = table
        self._fields = fields
        try:
            self._client = SimpleUDPClient(*host_and_port(address, "--osc"))
        except (socket.gaierror, UnicodeError) as error:
            raise RtlocError(f"--osc {address}: the host is unknown. Check its name") from error

    def _messages(self, hop: Estimates) -> dict[str, float]:
        messages: dict[str, float] = {}
        for field in self._fields:
            for number, value in enumerate(field.values(hop.records)[0].tolist(), 1):
                if field.item:
                    messages[f"{field.item}{number}/azimuth"] = value
                    messages[f"{field.item}{number}/present"] = not math.isnan(value)
                else:
                    messages[field.name] = value
        if self._table:
            # Until it gets an index, a beamformer uses its first direction, which in openMHA's table is behind.
            messages["index"] = self._table.index(0.0 if math.isnan(messages["azimuth"]) else messages["azimuth"])
        for name in _LAST_MESSAGES:
            messages[name] = messages.pop(name)
        return messages

    def write(self, update: Update) -> None:
        with suppress(OSError):  # the network is down or its buffer is full; the next update tries again
            for hop in range(len(update.estimates)):
                for name, value in self._messages(update.estimates[hop : hop + 1]).items():
                    if math.isfinite(value):
                        self._client.send_message(f"/rtloc/{name}", float(value))

    def close(self) -> None:
        self._client.close()
