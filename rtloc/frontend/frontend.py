"""The front end of two ears: audio in, per-band evidence out. Every method and evaluation start here."""

from collections.abc import Callable

from rtloc.errors import RtlocError
from rtloc.frontend import band_network
from rtloc.frontend.analyser import CHUNK, Analyser
from rtloc.frontend.dictionary import start_nmf
from rtloc.frontend.evidence import Evidence
from rtloc.frontend.microphones import has_microphones
from rtloc.grid import RATE, Floats
from rtloc.model.model import Model
from rtloc.timing import StageTimer, untimed


class FrontEnd(Analyser):
    """Adds what needs a model to the analysis of one stream: NMF, and the per-band network's posteriors."""

    def __init__(
        self,
        model: Model,
        sample_rate: int,
        check_channels: bool = True,
        cue_sets: int = 2,
        chunk: int = CHUNK,
        timer: StageTimer = untimed,
    ) -> None:
        band_network.SPEC.require(model, "every method")
        if has_microphones(model):
            raise RtlocError(f"model {model.name} is calibrated for an array or a pair. Use a model for two ears here")
        self._model = model
        super().__init__(sample_rate, check_channels, cue_sets, chunk, timer)

    def reset(self) -> None:
        super().reset()
        self._state["channels"]["spacing"]["expected"] = band_network.model_spacing(self._model)
        self._nmf[:] = start_nmf(self._model, "nmf")

    def _prepare(self, evidence: Evidence) -> Callable[[int], int | None]:
        analyse = super()._prepare(evidence)
        graph = band_network.bind_bands(band_network.band_session(self._model), evidence.cues, evidence.posterior)
        run_network = self._timer("per-band network", graph.run)

        def fill(filled: int) -> None:
            analyse(filled)
            run_network()

        return fill


def evidence_of(model: Model, audio: Floats, check_channels: bool = True, cue_sets: int = 2) -> Evidence:
    """Analyse a whole 16 kHz recording, and return evidence that can be kept or shared between combiners."""
    return FrontEnd(model, RATE, check_channels, cue_sets).analyse_whole(audio)
