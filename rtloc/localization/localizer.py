"""The engine: a front end and a combiner."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rtloc.dsp import resample
from rtloc.dsp.channel_correction import ChannelCorrector, Mend
from rtloc.dsp.samples import check_layout, checked_rate
from rtloc.errors import RtlocError
from rtloc.exclusive import refuse_if_held
from rtloc.frontend.analyser import CHUNK
from rtloc.frontend.frontend import FrontEnd
from rtloc.grid import HOPS_PER_SECOND
from rtloc.io.audio import Recording, open_recording
from rtloc.localization.advice import ConditionLog
from rtloc.localization.estimates import Estimates
from rtloc.localization.methods import OFFLINE, new_combiner
from rtloc.localization.result import RESULT
from rtloc.model.model import Model, ModelLike
from rtloc.timing import StageTimer, untimed

OFFLINE_SECONDS = 10  # the offline methods factorise this much at a time, which bounds their memory
_BLOCK_SECONDS = 1.6
_NO_HOPS = Estimates(np.empty(0, RESULT))


class Engine:
    """A front end and a combiner. Unlike a `Localizer`, it also runs the offline methods, and can be timed by stage."""

    def __init__(
        self, sample_rate: int, model: ModelLike, method: str, check_channels: bool, timer: StageTimer = untimed
    ) -> None:
        self.model = Model.load(model)
        self.method = method
        chunk = OFFLINE_SECONDS * HOPS_PER_SECOND if method in OFFLINE else CHUNK
        self.sample_rate = checked_rate(sample_rate)
        self._combiner = new_combiner(self.model, method, self.sample_rate, timer)
        self._front_end = FrontEnd(self.model, sample_rate, check_channels, self._combiner.cue_sets, chunk, timer)
        self._lock = threading.Lock()

    def process(self, block: ArrayLike) -> Estimates:
        """Take audio (frames, 2) of any length, left ear first, and return the hops that it completes.

        Samples are floats at full scale 1, or integer PCM. NaN and infinite samples count as zeros.
        """
        audio = np.asarray(block)
        check_layout(audio)
        with refuse_if_held(self._lock, self):
            if len(audio) > (most := self._front_end.capacity):
                starts = range(0, len(audio), most)
                return Estimates.concatenate(self._process_chunk(audio[start : start + most]) for start in starts)
            return self._process_chunk(audio)

    def _process_chunk(self, audio: NDArray[Any]) -> Estimates:
        evidence = self._front_end.feed(audio)
        return Estimates(self._combiner.combine(evidence)) if evidence else _NO_HOPS


class Localizer(Engine):
    """Says every 10 ms where the talker is, in one stream of two-ear audio. Use it from one thread at a time.

    Args:
        sample_rate: of the input, 8000 to 192000 Hz.
        model: a shipped model's name, a model folder or a `Model`; None is the default model.
        method: "tracker", "nmf", "apab" or "unweighted".
        check_channels: report channels that are identical, silent, inverted or unrelated, instead of a direction. Turn
            it off only to simulate a perfectly symmetric head.
    """

    def __init__(
        self, sample_rate: int = 48000, model: ModelLike = None, method: str = "tracker", *, check_channels: bool = True
    ) -> None:
        if method in OFFLINE:
            raise RtlocError(f"method {method!r} needs the whole recording. Use it with rtloc.locate, or use 'nmf'")
        super().__init__(sample_rate, model, method, check_channels)
        # One hop compiles or loads every kernel now, so that no block has to wait for that.
        _ = self.process(np.eye(self.sample_rate // HOPS_PER_SECOND + 1, 2)).overall_azimuth
        self.reset()

    def __repr__(self) -> str:
        return f"<rtloc.Localizer: {self.sample_rate} Hz, model {self.model.name!r}, method {self.method!r}>"

    @property
    def latency(self) -> float:
        """The most seconds from a sound's arrival to the first estimate that includes it: a hop, plus resampling."""
        return 1 / HOPS_PER_SECOND + resample.delay(self.sample_rate)

    def reset(self) -> None:
        """Forget all input, as for a new recording."""
        with refuse_if_held(self._lock, self):
            self._front_end.reset()
            self._combiner.reset()


def locate_recording(
    recording: Recording, model: ModelLike, method: str, mend: Mend, check_channels: bool
) -> Iterator[Estimates]:
    """Stream a recording through any method, in constant memory."""
    blocks = recording.blocks(OFFLINE_SECONDS if method in OFFLINE else _BLOCK_SECONDS)
    corrected = map(ChannelCorrector(mend, recording.sample_rate).process, blocks)
    return map(Engine(recording.sample_rate, model, method, check_channels).process, corrected)


def locate(
    audio: ArrayLike | str | os.PathLike[str],
    sample_rate: int | None = None,
    model: ModelLike = None,
    method: str = "tracker",
    *,
    channels: tuple[int, int] | None = None,
    mend: Mend | None = None,
    check_channels: bool = True,
) -> Estimates:
    """Locate the talker throughout a recording: an array (frames, 2) with its `sample_rate`, or an audio file.

    `method` is one of `Localizer`'s, or "nmf-offline". `channels` picks a file's left and right ear, counted from 1,
    and `mend` undoes faults of its wiring. A file whose channels are identical throughout, or with one silent
    throughout, is refused. Its other faults are logged as warnings, to the logger "rtloc".
    """
    if isinstance(audio, str | os.PathLike):
        with open_recording(Path(audio), channels, check_channels) as recording:
            if sample_rate not in (None, recording.sample_rate):
                raise RtlocError(f"{audio} is at {recording.sample_rate} Hz, not {sample_rate}. Leave sample_rate out")
            estimates = Estimates.concatenate(
                locate_recording(recording, model, method, mend or Mend(), check_channels)
            )
        conditions = ConditionLog(recording.channels)
        conditions.add(estimates)
        conditions.warn(recording.name)
        return estimates
    if sample_rate is None:
        raise RtlocError("an array needs its sample rate. Call locate(audio, sample_rate)")
    if channels is not None or mend is not None:
        raise RtlocError("channels and mend are for files. With an array, pick and change the columns yourself")
    return Engine(sample_rate, model, method, check_channels).process(audio)
