"""The learned tracker."""

import numpy as np

from rtloc.frontend.frontend import CHUNK, Evidence
from rtloc.grid import RATE, Floats, Records
from rtloc.jit.compile import aligned, new_state
from rtloc.localization.result import RESULT
from rtloc.localization.tracker import features, tracker_network, tracking
from rtloc.model.model import Model, damaged


class Tracker:
    """One stream's tracker."""

    views = 2

    def __init__(self, model: Model, method: str = "tracker", sample_rate: int = RATE) -> None:
        self._settings = model.settings[method]
        if len(model.arrays.get("tracker", ())) != tracker_network.ROWS:
            raise damaged(model.name, f"the tracker's table does not have {tracker_network.ROWS} rows")
        self._weights = model.arrays["tracker"]
        self.inputs = aligned(CHUNK, features.INPUTS)
        self.outputs = aligned(CHUNK, tracker_network.OUTPUTS)
        """Like `inputs`, a row for each hop of the last `combine`, if that had at most 32."""
        self.reset()

    def reset(self) -> None:
        """Forget all evidence."""
        self._features = new_state(features.STATE)
        self._network = aligned(tracker_network.STATE_SIZE, np.float32)
        self._state = new_state(tracking.STATE, **tracking.FRESH, **self._settings.decision)

    def combine(self, evidence: Evidence) -> Records:
        """The results of the next hops."""
        hops = len(evidence.frames)
        results = np.empty(hops, RESULT)
        if hops > CHUNK:
            for start in range(0, hops, CHUNK):
                results[start : start + CHUNK] = self.combine(evidence[start : start + CHUNK])
            return results
        features.describe(self._features, evidence.frames, evidence.cues, evidence.posterior, self.inputs)
        tracker_network.run(self._weights, self._network, self.inputs, self.outputs, hops)
        tracking.decide(self._state, evidence.frames, self.inputs, self.outputs, results)
        return results

    def presence(self, hops: int) -> Floats:
        """(hops, 37) the probability of a talker within 5 degrees of each direction, for the last `combine`."""
        return 0.5 + 0.5 * np.tanh(0.5 * self.outputs["logits"][:hops, :, 1])
