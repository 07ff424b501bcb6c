"""Cutting a stream into hops and analysing them. This part of the front end needs no model."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rtloc.dsp import nmf, resample
from rtloc.dsp.checks import channels
from rtloc.dsp.samples import as_float, check_layout, checked_rate
from rtloc.frontend import analysis
from rtloc.frontend.evidence import Evidence
from rtloc.grid import DIRECTIONS, HOPS_PER_SECOND, RATE, Floats
from rtloc.jit.compile import new_state, specialised
from rtloc.timing import StageTimer, untimed

CHUNK = 32  # hops in a pass: enough to share the loading of each weight, and few enough to stay in the cache

type Pass = tuple[Evidence, Callable[[int], int | None]]
"""The evidence of a number of hops, and the function that fills it, given how many frames the block holds.

If the function stops early, it returns how many hops it has filled.
"""


class Analyser:
    """Computes the spectra and the cues of one stream, which is what training starts from."""

    channels = 2
    directions = DIRECTIONS
    is_array = False

    def __init__(
        self,
        sample_rate: int = RATE,
        check_channels: bool = True,
        cue_sets: int = 2,
        chunk: int = CHUNK,
        timer: StageTimer = untimed,
    ) -> None:
        self._timer = timer
        self.sample_rate = checked_rate(sample_rate)
        self._check_channels = check_channels
        self._cue_sets = cue_sets
        self._resampler = resample.design(self.sample_rate)
        self.capacity = chunk * self.sample_rate // HOPS_PER_SECOND
        """Frames that complete at most `chunk` hops."""
        self._block = np.zeros((self.capacity + resample.MAX_HOP, self.channels), np.float32)
        own_spectra = self.channels if self.is_array else 0  # those of two ears are in the hops' records
        self._scratch = Evidence.empty(chunk, cue_sets, self.directions, own_spectra)
        self._passes: dict[int, Pass] = {}
        self._state = new_state(analysis.STATE)
        self._nmf = new_state(nmf.STATE)
        # The kernel alone counts, so an interrupt between two lines of Python cannot leave two counts that disagree.
        self._progress = self._state["progress"][0]
        self.reset()

    def reset(self) -> None:
        """Forget all input."""
        self._state[:] = new_state(analysis.STATE, rate=self.sample_rate)
        self._reset_checks()

    def _reset_checks(self) -> None:
        self._state["channels"] = new_state(channels.STATE, enabled=self._check_channels)
        self._state["channels"]["spacing"]["expected"] = np.nan

    @property
    def hops_done(self) -> int:
        """How many hops have been completed."""
        return int(self._progress[0])

    @property
    def frames_taken(self) -> int:
        """How many frames have been taken."""
        return resample.hop_end(self.hops_done, self.sample_rate) + int(self._progress[1])

    def feed(self, audio: NDArray[Any]) -> Evidence | None:
        """Take at most `capacity` frames of a checked layout. The next call overwrites the evidence that it returns."""
        done, waiting = self._progress.tolist()
        filled = waiting + len(audio)
        rate = self.sample_rate
        self._block[waiting:filled] = audio if audio.dtype.kind == "f" else as_float(audio)
        # A hop may end within a frame. The first term is what the last hop left of that frame, in hundredths.
        hops = (-done * rate % HOPS_PER_SECOND + filled * HOPS_PER_SECOND) // rate
        if not hops:
            self._progress[1] = filled
            return None
        if hops not in self._passes:
            evidence = self._scratch[:hops]
            self._passes[hops] = evidence, self._prepare(evidence)
        evidence, fill = self._passes[hops]
        if done := fill(filled):
            self._go_on(evidence[done:])
        return evidence

    def _go_on(self, evidence: Evidence) -> None:
        """Fill the rest of a pass that stopped early. Only an array's pass does that, when a microphone fails."""
        raise NotImplementedError

    def _prepare(self, evidence: Evidence) -> Callable[[int], int | None]:
        """Return the function that fills `evidence`. It is called again for each pass of that many hops."""
        arrays = self._state, self._nmf, self._resampler, self._block, evidence.hops, evidence.cues
        return self._timer("filters, cues and NMF", partial(specialised(analysis.analyse, *arrays, 0), *arrays))

    def push(self, block: ArrayLike) -> Iterator[Evidence]:
        """Take audio of any length, and yield the evidence of the hops that it completes."""
        audio = np.asarray(block)
        check_layout(audio, self.channels)
        for start in range(0, len(audio), self.capacity):
            if evidence := self.feed(audio[start : start + self.capacity]):
                yield evidence

    def analyse_whole(self, audio: Floats) -> Evidence:
        """Analyse a whole recording from a fresh state, and return evidence that can be kept."""
        whole = Evidence.empty(len(audio) * HOPS_PER_SECOND // self.sample_rate, self._cue_sets, self.directions)
        done = 0
        for evidence in self.push(audio):
            place = whole[done : done + len(evidence.hops)]
            place.hops.view(np.uint8)[:] = evidence.hops.view(np.uint8)  # far quicker than field by field
            place.cues[:] = evidence.cues
            place.posterior[:] = evidence.posterior
            done += len(evidence.hops)
        return whole
