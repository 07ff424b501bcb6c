"""The front end of any microphones but two ears. It analyses some pairs of them, and fuses their posteriors."""

from collections.abc import Callable
from functools import partial
from itertools import groupby

import numpy as np

from rtloc.dsp.checks import array
from rtloc.dsp.checks.conditions import BOTH, INVERTED, OK, SILENT
from rtloc.frontend import analysis, array_analysis, band_network
from rtloc.frontend.analyser import CHUNK, Analyser
from rtloc.frontend.dictionary import start_nmf
from rtloc.frontend.evidence import Evidence
from rtloc.geometry.microphones import MAX_SPACING, Microphones
from rtloc.geometry.pairs import MAX_PAIRS, Pair, choose_pairs, has_mirror_image, lookup_of
from rtloc.grid import BANDS, CUES, DIRECTIONS, Floats
from rtloc.jit.compile import aligned, new_state
from rtloc.model.model import Model
from rtloc.timing import StageTimer, untimed


class ArrayFrontEnd(Analyser):
    """Takes one column for each microphone. The hops' records describe the first pair, which is the reference pair."""

    is_array = True

    def __init__(
        self,
        model: Model,
        microphones: Microphones,
        sample_rate: int,
        check_channels: bool = True,
        cue_sets: int = 2,
        chunk: int = CHUNK,
        timer: StageTimer = untimed,
    ) -> None:
        self._model = model
        self._microphones = microphones
        self.channels = len(microphones)
        self.directions = microphones.directions
        self._array = new_state(array_analysis.STATE)
        self._banks = aligned((len(microphones) + 1) // 2, array_analysis.BANK)
        self._pair_states = aligned(MAX_PAIRS, analysis.PAIR)
        self._pairs: list[Pair] = []
        self._cue_memory, self._posterior_memory = (
            aligned(MAX_PAIRS * chunk * cue_sets * rows * BANDS, np.float32) for rows in (CUES, DIRECTIONS)
        )
        super().__init__(sample_rate, check_channels, cue_sets, chunk, timer)

    def reset(self) -> None:
        super().reset()
        microphones = self._microphones
        count = len(microphones)
        self._nmf[:] = start_nmf(self._model, "nmf")
        self._banks[:] = 0
        self._banks["gains"] = 1
        for microphone, gain in enumerate([] if microphones.gains is None else microphones.gains):
            self._banks["gains"][array_analysis.place_of(microphone, count)] = gain
        self._array[:] = new_state(array_analysis.STATE, is_checked=self._check_channels and count > 2)
        self._array["check"] = new_state(array.STATE, **array.setup(microphones.distances, 1.01 * MAX_SPACING))
        self._array["columns"][0, :count] = np.subtract(microphones.channels, 1)
        self._pair_states[:] = 0
        self._choose_pairs()
        if count == 2 and microphones.corrections is None:
            self._state["channels"]["spacing"]["expected"] = microphones.distances[0, 1]

    def _choose_pairs(self) -> None:
        """Pair the microphones that work. If none can pair, the pairs stay, and their own check reports the fault."""
        verdicts = self._array["check"]["verdicts"][0, : self.channels]
        columns = self._array["columns"][0, : self.channels]
        for name, verdict in (("dead_channels", SILENT), ("inverted_channels", INVERTED)):
            self._array[name] = sum(1 << column for column in columns[verdicts == verdict].tolist())
        self._array["faulty_channel"] = next(iter(columns[verdicts != OK]), BOTH)
        left_out = np.flatnonzero(verdicts != OK).tolist()
        pairs = choose_pairs(self._microphones, left_out) or self._pairs
        if pairs != self._pairs:
            for pair in pairs:
                band_network.spec_of(pair.network).require(self._model, "this set of microphones")
            self._pairs = pairs
            self._lookup = lookup_of(self._microphones, pairs)
            self._passes.clear()
            self._pair_states[:] = 0
            self._reset_checks()
        self._array["ends"][0, : len(pairs)] = [(pair.first, pair.second) for pair in pairs]
        self._array["has_mirror_image"] = bool(left_out) and has_mirror_image(self._microphones, pairs)

    def _pair_array(self, memory: Floats, hops: int, rows: int) -> Floats:
        shape = len(self._pairs), hops, self._cue_sets, rows, BANDS
        return memory[: np.prod(shape)].reshape(shape)

    def _prepare(self, evidence: Evidence) -> Callable[[int], int | None]:
        cues = self._pair_array(self._cue_memory, len(evidence.hops), CUES)
        posteriors = self._pair_array(self._posterior_memory, len(evidence.hops), DIRECTIONS)
        graphs = []
        for name, numbers in groupby(range(len(self._pairs)), lambda number: self._pairs[number].network):
            first, *others = numbers
            group = slice(first, first + 1 + len(others))
            graphs.append(
                band_network.bind_bands(band_network.band_session(self._model, name), cues[group], posteriors[group])
            )

        def run_graphs() -> None:
            for graph in graphs:
                graph.run()

        states = self._state, self._array, self._banks, self._pair_states, self._nmf
        arrays = self._resampler, self._block, evidence.hops, evidence.spectra, cues
        analyse = partial(array_analysis.analyse, *states, *arrays)
        fuse = partial(array_analysis.fuse, *self._lookup, cues, posteriors, evidence.cues, evidence.posterior)
        analyse_timed = self._timer("filters, cues and NMF", analyse)
        run_networks = self._timer("per-band network", run_graphs)
        fuse_timed = self._timer("fusion of the pairs", fuse)

        def fill(filled: int) -> int:
            stopped_after = analyse_timed(filled)
            run_networks()
            fuse_timed()
            return stopped_after

        return fill

    def _go_on(self, evidence: Evidence) -> None:
        self._choose_pairs()
        if len(evidence.hops) and (done := self._prepare(evidence)(int(self._progress[1]))):
            self._go_on(evidence[done:])
