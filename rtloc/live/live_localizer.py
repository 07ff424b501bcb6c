"""The live loop: blocks from a source, through the engine, to estimates with the right times."""

from __future__ import annotations  # so that help() shows the types by their short names

import logging
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

from rtloc.dsp.channel_correction import ChannelCorrector, Mend
from rtloc.errors import RtlocError
from rtloc.frontend.microphones import MicrophonesLike, resolve_microphones
from rtloc.geometry.known_devices import known_microphones, recognise
from rtloc.geometry.microphones import Microphones
from rtloc.io.recorder import Recorder, check_recording
from rtloc.live.devices import Device, choose_device, list_devices
from rtloc.live.sources import BACKLOG_SECONDS, Block, DeviceSource, FileSource, Source
from rtloc.live.stream import MAX_LAG_SECONDS, Stream
from rtloc.localization.estimates import Estimates
from rtloc.localization.localizer import Localizer
from rtloc.localization.yaw import YawTrack, checked_yaw
from rtloc.model.model import Model, ModelLike


class LiveLocalizer(Stream):
    """Iterate over it for the `Estimates` of each block that completes a hop. Get one from `rtloc.listen`."""

    def __init__(self, source: Source, localizer: Localizer, mend: Mend) -> None:
        super().__init__(source)
        self.localizer = localizer
        self._corrector = ChannelCorrector(mend, source.sample_rate, len(source.channels))
        self._yaw: float | None = None
        self.yaw_track: YawTrack | None = None
        """The yaw of a whole input file, which takes the place of `yaw`."""
        self._processed_frames = 0
        self.recorder: Recorder | None = None

    def __repr__(self) -> str:
        model, method = self.localizer.model.name, self.localizer.method
        return f"<rtloc.LiveLocalizer: {self.source}, model {model!r}, method {method!r}>"

    @property
    def yaw(self) -> float | None:
        """The head's heading in degrees, counter-clockwise from any zero. Set it from any thread."""
        return self._yaw

    @yaw.setter
    def yaw(self, degrees: float | None) -> None:
        self._yaw = checked_yaw(degrees)

    def take_osc_message(self, address: str, *values: object) -> None:
        """Set `yaw` from a message to /rtloc/yaw."""
        match address, values:
            case "/rtloc/yaw", [int() | float() as degrees]:
                self.yaw = degrees
            case _:
                raise RtlocError("use /rtloc/yaw DEGREES")

    def steps(self) -> Iterator[Estimates]:
        rate = self.source.sample_rate
        health = self.health
        dropping = False
        for audio, start, _ in self._timed_blocks():
            end, captured = self._clock.place(start + len(audio))
            if self.recorder:
                self.recorder.offer(audio, end - len(audio))
            health.seconds = end / rate
            health.lost = self._clock.lost / rate
            begun = time.perf_counter()
            # Once dropping has begun, it goes on until the lag is well under the limit. Otherwise a slow reader's lag
            # would always stay just under the limit.
            dropping = begun - captured > (MAX_LAG_SECONDS / 3 if dropping else MAX_LAG_SECONDS) + len(audio) / rate
            if not dropping:
                yaw = float(self.yaw_track.at(np.array(end / rate))) if self.yaw_track else self._yaw
                estimates = self.localizer.process(self._corrector.process(audio), yaw=yaw)
                self._processed_frames += len(audio)
                self._monitor(audio, estimates, time.perf_counter() - begun)
            health.dropped = (start + len(audio) - self._processed_frames) / rate
            if not dropping and len(estimates):
                estimates.time[:] += (end - self._processed_frames) / rate
                self.audio = audio
                self._set_epoch(captured)
                yield estimates

    def _timed_blocks(self) -> Iterator[Block]:
        """Yield the source's blocks. After a stall, hold them back until the clock knows whether audio was lost."""
        waiting = []
        for block in self.source.blocks():
            waiting.append(block)
            if self._clock.observe(block.start + len(block.audio), block.arrival):
                yield from waiting
                waiting.clear()
        yield from waiting


def _microphones_of(device: Device) -> Microphones | None:
    """Return a known device's microphones. One that may be several products is refused, for they are not two ears."""
    names = recognise(device.name, device.channels)
    if len(names) > 1:
        raise RtlocError(f"{device.name} may be {' or '.join(names)}. Say which microphones it has with --microphones")
    if names:
        logging.getLogger("rtloc").info("%s has the microphones of %s", device.name, names[0])
    return known_microphones(names[0]) if names else None


def new_source(
    device: int | str | None = None,
    host_api: str | None = None,
    channels: tuple[int, ...] | None = None,
    sample_rate: int | None = None,
    block_size: int | None = None,
    input: str | os.PathLike[str] | None = None,
    microphones: Microphones | None = None,
    recognises: bool = False,
) -> Source:
    """Make the source for a file or a device, without starting it. `listen` explains the arguments.

    If it `recognises` devices, a known one gets its own microphones, unless microphones or channels were chosen.
    """
    if input is None:
        found = choose_device(device, list_devices(host_api))
        if recognises and not (microphones or channels):
            microphones = _microphones_of(found)
        return DeviceSource(found, channels, sample_rate, block_size, microphones)
    if (device, host_api, sample_rate) != (None, None, None):
        raise RtlocError("an input file takes the place of a device, its host API and its rate. Leave those out")
    return FileSource(input if isinstance(input, Path) else Path(input), channels, block_size, microphones)


@contextmanager
def listen(
    device: int | str | None = None,
    *,
    host_api: str | None = None,
    microphones: MicrophonesLike = None,
    channels: tuple[int, ...] | None = None,
    sample_rate: int | None = None,
    block_size: int | None = None,
    input: str | os.PathLike[str] | None = None,
    model: ModelLike = None,
    method: str = "tracker",
    mend: Mend | None = None,
    check_channels: bool = True,
    record: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
) -> Iterator[LiveLocalizer]:
    """Listen to microphones: `with rtloc.listen() as live: for estimates in live: ...`

    The engine runs in your loop. If the loop falls 0.15 s behind, old audio is dropped and counted in `live.health`.

    Args:
        device: a number or part of a name from `rtloc devices`; None is the default input.
        host_api: part of a host API's name, such as "jack" or "wasapi".
        microphones: as for `Localizer`. With the default model and no `channels`, a known device's own by default.
        channels: those of the left and right ear or of the microphones, counted from 1; their usual ones by default.
        sample_rate: in Hz; the device's own by default.
        block_size: the number of frames in each block; 10 ms of audio by default.
        input: a file to read in real time, in place of a device.
        model, method, check_channels: as for `Localizer`.
        mend: the channel correction, which undoes faults of the wiring.
        record: a WAV file in which to record the raw input of those channels.
        overwrite: allow `record` to replace a file.
    """
    if record is not None:
        check_recording(Path(record), overwrite, [] if input is None else [Path(input)])
    with ExitStack() as stack:
        model = Model.load(model)
        is_default = model.is_shipped and model.name == "default"  # a calibration was made for its device
        chosen = resolve_microphones(microphones, model)
        source = new_source(device, host_api, channels, sample_rate, block_size, input, chosen, is_default)
        stack.callback(source.close)
        chosen = source.microphones and source.microphones.alone()
        localizer = Localizer(source.sample_rate, model, method, microphones=chosen, check_channels=check_channels)
        stream = LiveLocalizer(source, localizer, mend or Mend())
        source.start()
        if record is not None:  # only now, so that a device that does not open leaves no file behind
            capacity = 2 * BACKLOG_SECONDS * source.sample_rate // source.block_size
            stream.recorder = Recorder(Path(record), source.sample_rate, overwrite, capacity, len(source.channels))
            stack.callback(stream.recorder.close)
        yield stream
