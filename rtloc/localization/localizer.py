"""The engine: a front end and a combiner."""

from __future__ import annotations  # so that help() shows the types by their short names

import os
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rtloc.dsp import resample
from rtloc.dsp.channel_correction import ChannelCorrector, Mend
from rtloc.dsp.samples import checked_rate
from rtloc.errors import RtlocError
from rtloc.exclusive import refuse_if_held
from rtloc.frontend.analyser import CHUNK
from rtloc.frontend.array_frontend import ArrayFrontEnd
from rtloc.frontend.evidence import Evidence
from rtloc.frontend.frontend import FrontEnd
from rtloc.frontend.microphones import MicrophonesLike, microphone_columns, resolve_microphones
from rtloc.grid import CIRCLE_DIRECTIONS, DIRECTIONS, HOPS_PER_SECOND, Records
from rtloc.io.audio import Recording, open_recording
from rtloc.localization.advice import ConditionLog
from rtloc.localization.estimates import Estimates
from rtloc.localization.methods import OFFLINE, new_combiner
from rtloc.localization.result import result_layout
from rtloc.localization.room_frame import RoomFrame
from rtloc.localization.yaw import YawLike, YawTrack, checked_yaw, continued, yaw_track
from rtloc.model.model import Model, ModelLike
from rtloc.timing import StageTimer, untimed

OFFLINE_SECONDS = 10  # the offline methods factorise this much at a time, which bounds their memory
_BLOCK_SECONDS = 1.6


class Engine:
    """A front end and a combiner. Unlike a `Localizer`, it also runs the offline methods, and can be timed by stage."""

    def __init__(
        self,
        sample_rate: int,
        model: ModelLike,
        method: str,
        check_channels: bool,
        timer: StageTimer = untimed,
        microphones: MicrophonesLike = None,
        yaw: YawTrack | None = None,
    ) -> None:
        self.model = Model.load(model)
        self.method = method
        self.microphones = microphones = resolve_microphones(microphones, self.model)
        self.sample_rate = checked_rate(sample_rate)
        self._directions = microphones.directions if microphones else DIRECTIONS
        self._facing = (microphones.line_facing or 0.0) if microphones else 0.0
        self._combiner = new_combiner(self.model, method, self.sample_rate, timer, self._directions)
        chunk = OFFLINE_SECONDS * HOPS_PER_SECOND if method in OFFLINE else CHUNK
        options = sample_rate, check_channels, self._combiner.cue_sets, chunk, timer
        self.front_end = (
            ArrayFrontEnd(self.model, microphones, *options) if microphones else FrontEnd(self.model, *options)
        )
        self._lock = threading.Lock()
        self._start_yaw(yaw)

    def _start_yaw(self, yaw: YawTrack | None) -> None:
        """Start with a yaw from any zero, or with none. A line that is not along y needs the room frame too."""
        self._yaw = yaw
        first = yaw.first if yaw else 0.0
        self._room = RoomFrame(self._combiner, self._directions, self._facing, first) if yaw or self._facing else None
        self._no_hops = Estimates(np.empty(0, result_layout(CIRCLE_DIRECTIONS if self._room else self._directions)))

    def process(self, block: ArrayLike, *, yaw: float | None = None) -> Estimates:
        """Take audio (frames, channels) of any length, and return the hops that it completes.

        Two ears come left first. Samples are floats at full scale 1, or integer PCM. NaN and infinite samples count as
        zeros. `yaw` is the head's heading at the block's end, in degrees counter-clockwise; None or NaN keeps the last.
        """
        audio = microphone_columns(block, self.microphones)
        with refuse_if_held(self._lock, self):
            if yaw is not None:
                self._continue_yaw(checked_yaw(yaw), len(audio))
            if len(audio) > (most := self.front_end.capacity):
                starts = range(0, len(audio), most)
                return Estimates.concatenate(self._process_chunk(audio[start : start + most]) for start in starts)
            return self._process_chunk(audio)

    def _continue_yaw(self, yaw: float | None, frames: int) -> None:
        if yaw is not None:
            taken = self.front_end.frames_taken
            before = float(self._yaw.degrees[-1]) if self._yaw else None
            self._set_yaw(continued(before, taken / self.sample_rate, (taken + frames) / self.sample_rate, yaw))

    def _set_yaw(self, track: YawTrack) -> None:
        if self._yaw:
            self._yaw = track
        else:
            self._start_yaw(track)

    def _process_chunk(self, audio: NDArray[Any]) -> Estimates:
        evidence = self.front_end.feed(audio)
        return Estimates(self._combine(evidence)) if evidence else self._no_hops

    def _combine(self, evidence: Evidence) -> Records:
        if not self._room:
            return self._combiner.combine(evidence)
        times = evidence.hops["time"]
        return self._room.combine(evidence, self._yaw.at(times) if self._yaw else np.zeros(len(times)))

    def reset(self) -> None:
        """Forget all input, as for a new recording."""
        with refuse_if_held(self._lock, self):
            self.front_end.reset()
            self._combiner.reset()
            self._start_yaw(None)


class Localizer(Engine):
    """Says every 10 ms where the talker is, in one stream of audio. Use it from one thread at a time.

    Args:
        sample_rate: of the input, 8000 to 192000 Hz.
        model: a shipped model's name, a model folder or a `Model`; None is the default model.
        method: "tracker", "nmf", "apab" or "unweighted".
        microphones: None for two ears on a head; the metres between two bare microphones; a known device's name; or
            positions (n, 2) or (n, 3) in metres, with x ahead, y left and z up, as an array or a CSV file.
        check_channels: report channels that are identical, silent, inverted or unrelated, instead of a direction, and
            leave an array's faulty microphones out. Turn it off only to simulate a perfectly symmetric head.
    """

    def __init__(
        self,
        sample_rate: int = 48000,
        model: ModelLike = None,
        method: str = "tracker",
        *,
        microphones: MicrophonesLike = None,
        check_channels: bool = True,
    ) -> None:
        if method in OFFLINE:
            raise RtlocError(f"method {method!r} needs the whole recording. Use it with rtloc.locate, or use 'nmf'")
        super().__init__(sample_rate, model, method, check_channels, microphones=microphones)
        # One hop compiles or loads every kernel now, so that no block has to wait for that.
        channels = self.microphones.channel_count if self.microphones else 2
        _ = self.process(np.eye(self.sample_rate // HOPS_PER_SECOND + 1, channels), yaw=0.0).overall_azimuth
        self.reset()

    def __repr__(self) -> str:
        microphones = f", microphones {self.microphones.name!r}" if self.microphones else ""
        return (
            f"<rtloc.Localizer: {self.sample_rate} Hz{microphones}, model {self.model.name!r}, method {self.method!r}>"
        )

    @property
    def latency(self) -> float:
        """The most seconds from a sound's arrival to the first estimate that includes it: a hop, plus resampling."""
        return 1 / HOPS_PER_SECOND + resample.delay(self.sample_rate)


def locate_recording(
    recording: Recording, model: ModelLike, method: str, mend: Mend, check_channels: bool, yaw: YawTrack | None = None
) -> Iterator[Estimates]:
    """Stream a recording through any method, in constant memory."""
    blocks = recording.blocks(OFFLINE_SECONDS if method in OFFLINE else _BLOCK_SECONDS)
    corrected = map(ChannelCorrector(mend, recording.sample_rate, len(recording.channels)).process, blocks)
    microphones = recording.microphones and recording.microphones.alone()
    engine = Engine(recording.sample_rate, model, method, check_channels, microphones=microphones, yaw=yaw)
    return map(engine.process, corrected)


def locate(
    audio: ArrayLike | str | os.PathLike[str],
    sample_rate: int | None = None,
    model: ModelLike = None,
    method: str = "tracker",
    *,
    microphones: MicrophonesLike = None,
    yaw: YawLike = None,
    channels: tuple[int, ...] | None = None,
    mend: Mend | None = None,
    check_channels: bool = True,
) -> Estimates:
    """Locate the talker throughout a recording: an array (frames, channels) with its `sample_rate`, or an audio file.

    `method` is one of `Localizer`'s, or "nmf-offline", and `microphones` is as for `Localizer`. `yaw` is the head's
    heading as (times, degrees), or as a CSV file with the columns `time` and `yaw`. `channels` picks a file's left and
    right ear, or its microphones, counted from 1, and `mend` undoes faults in the wiring of two. A file with two
    channels that are identical throughout, or of which one is silent throughout, is refused. Other faults are logged as
    warnings, to the logger "rtloc".
    """
    model = Model.load(model)
    microphones = resolve_microphones(microphones, model)
    yaw = yaw_track(yaw)
    if isinstance(audio, str | os.PathLike):
        with open_recording(Path(audio), channels, check_channels, microphones=microphones) as recording:
            if sample_rate not in (None, recording.sample_rate):
                raise RtlocError(f"{audio} is at {recording.sample_rate} Hz, not {sample_rate}. Leave sample_rate out")
            parts = locate_recording(recording, model, method, mend or Mend(), check_channels, yaw)
            estimates = Estimates.concatenate(parts)
        conditions = ConditionLog(recording.channels)
        conditions.add(estimates)
        conditions.warn(recording.name)
        return estimates
    if sample_rate is None:
        raise RtlocError("an array needs its sample rate. Call locate(audio, sample_rate)")
    if channels is not None or mend is not None:
        raise RtlocError("channels and mend are for files. With an array, pick and change the columns yourself")
    return Engine(sample_rate, model, method, check_channels, microphones=microphones, yaw=yaw).process(audio)
