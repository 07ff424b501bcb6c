"""The front end: audio in, per-band evidence out. Every method, training and evaluation start here."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rtloc.dsp import nmf, resample
from rtloc.dsp.samples import as_float, check_layout, checked_rate
from rtloc.frontend import analysis, band_network
from rtloc.frontend.dictionary import start_nmf
from rtloc.frontend.evidence import Evidence
from rtloc.grid import HOPS_PER_SECOND, RATE, Floats
from rtloc.jit.compile import new_state
from rtloc.model.model import Model
from rtloc.timing import StageTimer, untimed

CHUNK = 32  # hops in a pass: enough to share the loading of each weight, and few enough to stay in the cache

_Pass = tuple[Evidence, Callable[[], None] | None]
"""The evidence of a number of hops, and the per-band network that is tied to it."""


class FrontEnd:
    """Analyses one stream. Without a model it gives only cues and spectra, which is what training starts from."""

    def __init__(
        self,
        model: Model | None,
        sample_rate: int,
        check_channels: bool = True,
        cue_sets: int = 2,
        chunk: int = CHUNK,
        timer: StageTimer = untimed,
    ) -> None:
        if model:
            band_network.SPEC.require(model, "every method")
        self._timer = timer
        self._analyse = timer("filters, cues and NMF", analysis.analyse)
        self.sample_rate = checked_rate(sample_rate)
        self._model = model
        self._check_channels = check_channels
        self._filters = resample.design(self.sample_rate)
        self.capacity = chunk * self.sample_rate // HOPS_PER_SECOND
        """Frames that complete at most `chunk` hops."""
        self._block = np.zeros((self.capacity + resample.MAX_HOP, 2), np.float32)
        self._scratch = Evidence.empty(chunk, cue_sets)
        self._passes: dict[int, _Pass] = {}
        self.reset()

    def reset(self) -> None:
        """Forget all input."""
        state = new_state(analysis.STATE, rate=self.sample_rate)
        state["channels"]["enabled"] = self._check_channels
        state["channels"]["spacing"]["expected"] = band_network.model_spacing(self._model) if self._model else np.nan
        self._nmf = start_nmf(self._model, "nmf") if self._model else new_state(nmf.STATE)
        # The kernel alone counts, so an interrupt between two lines of Python cannot leave two counts that disagree.
        self._state = state
        self._progress = state["progress"][0]

    @property
    def hops(self) -> int:
        """How many hops have been completed."""
        return int(self._progress[0])

    @property
    def frames(self) -> int:
        """How many frames have been taken."""
        return resample.hop_end(self.hops, self.sample_rate) + int(self._progress[1])

    def push(self, block: ArrayLike) -> Iterator[Evidence]:
        """Take audio of any length, and yield the evidence of the hops that it completes."""
        audio = np.asarray(block)
        check_layout(audio)
        for start in range(0, len(audio), self.capacity):
            if evidence := self.feed(audio[start : start + self.capacity]):
                yield evidence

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
        evidence, run_network = self._passes.get(hops) or self._prepare(hops)
        self._analyse(self._state, self._nmf, self._filters, self._block, filled, evidence.hops, evidence.cues)
        if run_network:
            run_network()
        return evidence

    def _prepare(self, hops: int) -> _Pass:
        evidence = self._scratch[:hops]
        run_network = None
        if self._model:
            graph = band_network.bind_bands(band_network.band_session(self._model), evidence.cues, evidence.posterior)
            run_network = self._timer("per-band network", graph.run)
        self._passes[hops] = evidence, run_network
        return evidence, run_network


def evidence_of(model: Model | None, audio: Floats, check_channels: bool = True, cue_sets: int = 2) -> Evidence:
    """Analyse a whole 16 kHz recording, and return evidence that can be kept or shared between combiners."""
    whole = Evidence.empty(len(audio) * HOPS_PER_SECOND // RATE, cue_sets)
    done = 0
    for evidence in FrontEnd(model, RATE, check_channels, cue_sets).push(audio):
        place = whole[done : done + len(evidence.hops)]
        place.hops.view(np.uint8)[:] = evidence.hops.view(np.uint8)  # far quicker than field by field
        place.cues[:], place.posterior[:] = evidence.cues, evidence.posterior
        done += len(evidence.hops)
    return whole
