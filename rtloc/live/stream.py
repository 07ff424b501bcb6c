"""What the live localizer and the live hearing aid share: iteration, time stamps, health and warnings."""

from __future__ import annotations  # so that help() shows the types by their short names

import logging
import time
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from rtloc.grid import Floats
from rtloc.io.checks import LevelCheck
from rtloc.live.clock import Clock
from rtloc.live.sources import Source
from rtloc.localization.advice import ConditionLog
from rtloc.localization.estimates import Estimates

MAX_LAG_SECONDS = 0.15  # older audio is dropped
_LOAD_SECONDS = 2.0  # the load is averaged over this much audio
_MAX_LOAD = 0.95  # a higher load is reported as too slow for real time


@dataclass
class Health:
    """How the stream is doing."""

    seconds: float = 0.0
    """The stream time so far."""
    dropped: float = 0.0
    """Seconds of audio that were too old to process when their turn came."""
    lost: float = 0.0
    """Seconds of audio that the driver never delivered."""
    load: float = 0.0
    """The engine's compute time as a share of real time, over the last two seconds."""


class Stream:
    """The base of the live localizer and the live hearing aid. Iterate over it for `Estimates`."""

    redraw = 1 / 12
    """Seconds between redraws of a display."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.health = Health()
        self.epoch = time.time()
        """The wall-clock time, in seconds since 1970, at which stream time was 0: add it to `Estimates.time`."""
        self.audio: Floats = np.zeros((0, len(source.channels)), np.float32)
        """The raw block of audio that gave the latest estimates."""
        self._clock = Clock(source.sample_rate)
        self._levels = LevelCheck(source.sample_rate, source.channels)
        self._conditions = ConditionLog(source.channels)
        self._logged: set[str] = set()  # each fault is logged once

    def _set_epoch(self, counter: float) -> None:
        """Take note that the audio so far ended when `time.perf_counter` read `counter`."""
        self.epoch = time.time() - (time.perf_counter() - counter) - self.health.seconds

    def stop(self) -> None:
        """End the iteration. Safe from any thread and from a signal handler."""
        self.source.stop()

    def __iter__(self) -> Iterator[Estimates]:
        return filter(len, self.steps())

    def steps(self) -> Iterator[Estimates]:
        """Yield the same estimates as iterating does, and also empty ones, which show that time has passed."""
        raise NotImplementedError

    def notes(self) -> list[str]:
        """Return extra lines for a display to show beside the estimates and the health."""
        return []

    def trouble(self, estimates: Estimates) -> str:
        """Say what is wrong with the input at the last of these hops, and the remedy. Return "" if nothing is."""
        return next(iter((estimates[-1].advice(self.source.channels) | self._levels.now()).values()), "")

    def _monitor(self, audio: Floats, estimates: Estimates, spent: float) -> None:
        """Update the load with the `spent` seconds of compute time, and log each new fault of the input."""
        seconds = len(audio) / self.source.sample_rate
        health = self.health
        spent = min(spent, 3 * seconds)  # so that a single stall does not look like a slow machine
        health.load += (spent - health.load * seconds) / _LOAD_SECONDS
        if health.load > _MAX_LOAD and "slow" not in self._logged:
            self._logged.add("slow")
            logging.getLogger("rtloc").warning(
                "this machine is too slow for real time, so audio is dropped. Try larger blocks, or live's --method nmf"
            )
        self._levels.add(audio)
        self._conditions.add(estimates)
        for name, advice in (self._levels.now() | self._conditions.lasting).items():
            if name not in self._logged:
                self._logged.add(name)
                logging.getLogger("rtloc").warning("%s", advice)
