"""The live loop: blocks from a source, through the engine, to estimates with the right times."""

from __future__ import annotations

import logging
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rtloc.dsp.channel_correction import Mend, Mender
from rtloc.errors import RtlocError
from rtloc.grid import Floats
from rtloc.io.checks import LevelCheck
from rtloc.io.recorder import Recorder, check_recording
from rtloc.io.wall_clock import WallClock
from rtloc.live.clock import Clock
from rtloc.live.devices import choose_device, list_devices
from rtloc.live.sources import BACKLOG, Block, DeviceSource, FileSource, Source
from rtloc.localization.advice import ConditionLog
from rtloc.localization.estimates import Estimates
from rtloc.localization.localizer import Localizer
from rtloc.model.model import ModelLike

MAX_LAG = 0.15  # seconds; older audio is dropped
_SPAN = 2.0  # seconds of audio that the load is averaged over
_TOO_SLOW = 0.95


@dataclass
class Health:
    """How the stream is doing."""

    seconds: float = 0.0
    """Of stream time so far."""
    dropped: float = 0.0
    """Seconds of audio that were too old to process when their turn came."""
    lost: float = 0.0
    """Seconds of audio that the driver never delivered."""
    load: float = 0.0
    """The engine's time over the audio's, of late."""


class Stream:
    """What following a talker and wearing the aid share. Iterate over it for `Estimates`."""

    redraw = 1 / 12
    """Seconds between a display's frames."""

    def __init__(self, source: Source) -> None:
        self.source, self.health = source, Health()
        self.epoch = time.time()
        """The wall-clock time, in seconds since 1970, at which stream time was 0: add it to `Estimates.time`."""
        self.audio: Floats = np.zeros((0, 2), np.float32)
        """The raw block behind the latest estimates."""
        self._clock = Clock(source.sample_rate)
        self._wall_clock = WallClock()
        self._levels = LevelCheck(source.sample_rate, source.channels)
        self._conditions = ConditionLog(source.channels)
        self._told: set[str] = set()  # each fault is logged once

    def stop(self) -> None:
        """End the iteration. Safe from any thread and from a signal handler."""
        self.source.stop()

    def __iter__(self) -> Iterator[Estimates]:
        return filter(len, self.steps())

    def steps(self) -> Iterator[Estimates]:
        """The same as iterating, but there may be results of no hops, to show that time has passed."""
        raise NotImplementedError

    def notes(self) -> list[str]:
        """Lines for a display, beyond the estimates and the health."""
        return []

    def trouble(self, estimates: Estimates) -> str:
        """What is wrong with the input at the last of these hops, and the remedy; empty if nothing is."""
        return next(iter((estimates[-1].advice(self.source.channels) | self._levels.now()).values()), "")

    def _watch(self, audio: Floats, estimates: Estimates, spent: float) -> None:
        seconds, health = len(audio) / self.source.sample_rate, self.health
        health.load += (min(spent, 3 * seconds) - health.load * seconds) / _SPAN  # one stall is not a slow machine
        if health.load > _TOO_SLOW and "slow" not in self._told:
            self._told.add("slow")
            logging.getLogger("rtloc").warning(
                "this machine is too slow for real time, so audio is dropped. Try larger blocks, or live's --method nmf"
            )
        self._levels.add(audio)
        self._conditions.add(estimates)
        for name, advice in (self._levels.now() | self._conditions.lasting).items():
            if name not in self._told:
                self._told.add(name)
                logging.getLogger("rtloc").warning("%s", advice)


class LiveLocalizer(Stream):
    """Iterate over it for the `Estimates` of each block that completes a hop. Get one from `rtloc.listen`."""

    def __init__(self, source: Source, localizer: Localizer, mend: Mend) -> None:
        super().__init__(source)
        self.localizer, self._mender, self._processed = localizer, Mender(mend, source.sample_rate), 0
        self.recorder: Recorder | None = None

    def steps(self) -> Iterator[Estimates]:
        rate, health = self.source.sample_rate, self.health
        dropping = False
        for audio, start, _ in self._timed_blocks():
            end, captured = self._clock.place(start + len(audio))
            if self.recorder:
                self.recorder.offer(audio, end - len(audio))
            health.seconds, health.lost = end / rate, self._clock.lost / rate
            begun = time.perf_counter()
            # Once behind, catch up fully: or a slow reader would stay just under the limit for good.
            dropping = begun - captured > (MAX_LAG / 3 if dropping else MAX_LAG) + len(audio) / rate
            if not dropping:
                estimates = self.localizer.process(self._mender.process(audio))
                self._processed += len(audio)
                self._watch(audio, estimates, time.perf_counter() - begun)
            health.dropped = (start + len(audio) - self._processed) / rate
            if not dropping and len(estimates):
                estimates.time[:] += (end - self._processed) / rate
                self.audio, self.epoch = audio, self._wall_clock.at(captured) - health.seconds
                yield estimates

    def _timed_blocks(self) -> Iterator[Block]:
        """The source's blocks. After a stall they wait until the clock knows whether they are old or follow a loss."""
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
    """A file's or a device's source, not yet started. `listen` explains the arguments."""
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
        block_size: frames a callback; 10 ms by default.
        input: a file to play at its true speed, in place of a device.
        model, method, check_channels: as for `Localizer`.
        mend: faults of the wiring to undo.
        record: a WAV file to keep the two ears' raw input in.
        overwrite: allow `record` to replace a file.
    """
    if record is not None:
        check_recording(Path(record), overwrite, [] if input is None else [Path(input)])
    with ExitStack() as stack:
        source = new_source(device, host_api, channels, sample_rate, block_size, input)
        stack.callback(source.close)
        localizer = Localizer(source.sample_rate, model, method, check_channels=check_channels)
        listener = LiveLocalizer(source, localizer, mend or Mend())
        source.start()
        if record is not None:  # only now, so that a device that does not open leaves no file behind
            room = 2 * BACKLOG * source.sample_rate // source.block_size
            listener.recorder = Recorder(Path(record), source.sample_rate, overwrite, room)
            stack.callback(listener.recorder.close)
        yield listener
