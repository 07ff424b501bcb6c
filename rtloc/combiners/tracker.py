"""The learned tracker."""

import numpy as np

from rtloc.combiners.tracker_hop import TrackerHop
from rtloc.dsp import features, tracking
from rtloc.dsp.jit import new_state
from rtloc.dsp.result import RESULT
from rtloc.frontend import CHUNK, Evidence
from rtloc.grid import RATE, Records
from rtloc.model import Model


class Tracker:
    """One stream's tracker."""

    views = 2

    def __init__(self, model: Model, method: str = "tracker", sample_rate: int = RATE) -> None:
        self._model, self._settings = model, model.settings[method]
        self._inputs = np.zeros(CHUNK, features.INPUTS)
        self._hop = TrackerHop(model.session("tracker"), self._inputs)
        self.reset()

    def reset(self) -> None:
        """Forget all evidence."""
        self._features = new_state(features.STATE)
        self._hop.reset()
        self._state = new_state(tracking.STATE, **tracking.FRESH, **self._settings.decision)
        self._state["fit"]["expected"] = self._model.arrays["level_differences"]

    def combine(self, evidence: Evidence) -> Records:
        """The results of the next hops."""
        hops = len(evidence.frames)
        results = np.empty(hops, RESULT)
        if hops > CHUNK:
            for start in range(0, hops, CHUNK):
                results[start : start + CHUNK] = self.combine(evidence[start : start + CHUNK])
            return results
        features.describe(self._features, evidence.frames, evidence.cues, evidence.posterior, self._inputs)
        for row in range(hops):
            self._hop.run(row)
        tracking.decide(self._state, evidence.frames, evidence.cues, self._hop.outputs, results)
        return results
