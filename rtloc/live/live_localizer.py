"""The live loop: blocks from a source, through the engine, to estimates with the right times."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from rtloc.dsp.channel_correction import ChannelCorrector, Mend
from rtloc.errors import RtlocError
from rtloc.io.recorder import Recorder, check_recording
from rtloc.live.devices import choose_device, list_devices
from rtloc.live.sources import BACKLOG_SECONDS, Block, DeviceSource, FileSource, Source
from rtloc.live.stream import MAX_LAG_SECONDS, Stream
from rtloc.localization.estimates import Estimates
from rtloc.localization.localizer import Localizer
from rtloc.model.model import ModelLike


class LiveLocalizer(Stream):
    """Iterate over it for the `Estimates` of each block that completes a hop. Get one from `rtloc.listen`."""

    def __init__(self, source: Source, localizer: Localizer, mend: Mend) -> None:
        super().__init__(source)
        self.localizer = localizer
        self._corrector = ChannelCorrector(mend, source.sample_rate)
        self._processed_frames = 0
        self.recorder: Recorder | None = None

    def __repr__(self) -> str:
        model, method = self.localizer.model.name, self.localizer.method
        return f"<rtloc.LiveLocalizer: {self.source}, model {model!r}, method {method!r}>"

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
                estimates = self.localizer.process(self._corrector.process(audio))
                self._processed_frames += len(audio)
                self._monitor(audio, estimates, time.perf_counter() - begun)
            health.dropped = (start + len(audio) - self._processed_frames) / rate
            if not dropping and len(estimates):
                estimates.time[:] += (end - self._processed_frames) / rate
                self.audio = audio
                self.epoch = self._wall_clock.at(captured) - health.seconds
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


def new_source(
    device: int | str | None = None,
    host_api: str | None = None,
    channels: tuple[int, int] | None = None,
    sample_rate: int | None = None,
    block_size: int | None = None,
    input: str | os.PathLike[str] | None = None,
) -> Source:
    """Make the source for a file or a device, without starting it. `listen` explains the arguments."""
    if input is None:
        return DeviceSource(choose_device(device, list_devices(host_api)), channels or (1, 2), sample_rate, block_size)
    if (device, host_api, sample_rate) != (None, None, None):
        raise RtlocError("an input file takes the place of a device, its host API and its rate. Leave those out")
    return FileSource(input if isinstance(input, Path) else Path(input), channels, block_size)


@contextmanager
def listen(
    device: int | str | None = None,
    *,
    host_api: str | None = None,
    channels: tuple[int, int] | None = None,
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
    """Listen to two microphones: `with rtloc.listen() as live: for estimates in live: ...`

    The engine runs in your loop. If the loop falls 0.15 s behind, old audio is dropped and counted in `live.health`.

    Args:
        device: a number or part of a name from `rtloc devices`; None is the default input.
        host_api: part of a host API's name, such as "jack" or "wasapi".
        channels: the left and right ear, counted from 1; a device's first two by default.
        sample_rate: in Hz; the device's own by default.
        block_size: the number of frames in each block; 10 ms of audio by default.
        input: a file to read in real time, in place of a device.
        model, method, check_channels: as for `Localizer`.
        mend: the channel correction, which undoes faults of the wiring.
        record: a WAV file in which to record the raw input of the two ears.
        overwrite: allow `record` to replace a file.
    """
    if record is not None:
        check_recording(Path(record), overwrite, [] if input is None else [Path(input)])
    with ExitStack() as stack:
        source = new_source(device, host_api, channels, sample_rate, block_size, input)
        stack.callback(source.close)
        localizer = Localizer(source.sample_rate, model, method, check_channels=check_channels)
        stream = LiveLocalizer(source, localizer, mend or Mend())
        source.start()
        if record is not None:  # only now, so that a device that does not open leaves no file behind
            capacity = 2 * BACKLOG_SECONDS * source.sample_rate // source.block_size
            stream.recorder = Recorder(Path(record), source.sample_rate, overwrite, capacity)
            stack.callback(stream.recorder.close)
        yield stream
