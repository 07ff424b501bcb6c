"""Microphones in and earphones out, in one PortAudio callback."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from rtloc.dsp.samples import checked_rate
from rtloc.errors import RtlocError
from rtloc.geometry.channels import checked_channels
from rtloc.geometry.microphones import Microphones
from rtloc.grid import Floats
from rtloc.live.devices import Device, choose_device, columns_for, list_devices, portaudio
from rtloc.live.sources import DeviceSource

_BLOCK_SECONDS = 64 / 48_000
_DELIVERY_SECONDS = 0.08  # waking the reader for every block would cost more than the aid's filters


def choose_output(wanted: int | str | None, microphones: Device, named: bool) -> Device:
    """Choose the earphones. `named` says whether the user named the device with the microphones.

    The default is that device's own output if it was named, and otherwise the system's output. A named device never
    falls back to the system's output: that may be loudspeakers, which would howl.
    """
    devices = list_devices(microphones.host_api, "output")
    if wanted is None and named:
        own = [device for device in devices if device.number == microphones.number]
        own = own or [device for device in devices if device.shares_hardware(microphones)]
        if len(own) != 1:
            raise RtlocError(
                f"{microphones.name} has {'several outputs' if own else 'no output of its own'}. Choose the earphones "
                f"with --output-device: {'; '.join(map(str, own or devices))}"
            )
        wanted = own[0].number
    device = choose_device(wanted, devices, "output")
    if device.channels < 2:
        raise RtlocError(f"{device.name} is mono, and there are two ears to play to. See: rtloc devices")
    return device


class DuplexSource(DeviceSource):
    """Delivers blocks with a column for each microphone, and then what was played to the two ears."""

    def __init__(
        self,
        devices: tuple[Device, Device],
        channels: tuple[int, ...] | None,
        output_channels: tuple[int, int],
        sample_rate: int | None,
        block_size: int | None,
        microphones: Microphones | None = None,
    ) -> None:
        rate = checked_rate(devices[0].sample_rate if sample_rate is None else sample_rate)
        default_size = 2 ** round(np.log2(max(_BLOCK_SECONDS * rate, 32)))
        super().__init__(devices[0], channels, rate, default_size if block_size is None else block_size, microphones)
        self._output = devices[1]
        self._output_count = max(output_channels)
        self._output_columns = columns_for(
            checked_channels(self._output.name, self._output.channels, output_channels, None)
        )
        if self._output.number != self._device.number:
            self.name += f" to {self._output.name}"
        self._blocks = np.zeros(self.block_size * (len(self.channels) + 2), np.float32)
        self._input_block, self._output_block = (part[0] for part in self._split(self._blocks))
        self._pending: list[bytes] = []  # blocks that have not yet been delivered to the reader
        self._blocks_per_delivery = self.delivery_size // self.block_size

    def _split(self, samples: Floats) -> list[Floats]:
        """View some pairs of an input and an output block as two arrays (blocks, frames, channels)."""
        pairs = samples.reshape(-1, len(self._blocks))
        inputs = self.block_size * len(self.channels)
        return [part.reshape(len(pairs), self.block_size, -1) for part in (pairs[:, :inputs], pairs[:, inputs:])]

    @property
    def delivery_size(self) -> int:
        return self.block_size * math.ceil(_DELIVERY_SECONDS * self.sample_rate / self.block_size)

    def connect(self, process: Callable[[Floats, Floats], None]) -> None:
        """Before `start`, set the function that fills each output block (frames, 2) from an input block."""
        self._process = process

    def _open(self, all_channels: bool) -> Any:
        counts = (
            (self._device.channels, self._output.channels) if all_channels else (self._input_count, self._output_count)
        )
        numbers = self._device.number, self._output.number
        settings = self.sample_rate, self.block_size, numbers, counts, "float32", "low"
        return portaudio().Stream(*settings, extra_settings=self._device.host_settings(), callback=self.exchange_block)

    def exchange_block(self, recorded: Floats, out: Floats, frames: int, times: object, status: Any) -> None:
        """The audio callback."""
        out.fill(0)
        try:
            if status:
                self.overflows += 1
            self._input_block[:] = recorded[:, self._columns]
            self._process(self._input_block, self._output_block)
            out[:, self._output_columns] = self._output_block
            self._pending.append(self._blocks.tobytes())
            if len(self._pending) >= self._blocks_per_delivery:
                pending = np.frombuffer(b"".join(self._pending), np.float32)
                self._pending = []
                self.deliver(np.concatenate(self._split(pending), axis=2).reshape(-1, len(self.channels) + 2))
        except BaseException as error:  # PortAudio would print it, and the reader would never know
            self._queue.end(error)
