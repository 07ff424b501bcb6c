"""From the front end's evidence to the tracker's inputs, for the engine and for training alike."""

import numpy as np

from rtloc.dsp import features, rises
from rtloc.dsp.jit import new_state
from rtloc.frontend import CHUNK, Evidence
from rtloc.grid import BANDS, CUES, DIRECTIONS, Records
from rtloc.model import Model
from rtloc.network import BoundGraph, bind_bands


class Describer:
    """One stream's tracker inputs."""

    def __init__(self, model: Model) -> None:
        self._session = model.session("rises")
        self._cues, self._posterior = (np.zeros((CHUNK, rows, BANDS), np.float32) for rows in (CUES, DIRECTIONS))
        self._strength = np.zeros((CHUNK, BANDS), np.float32)
        self._passes: dict[int, BoundGraph] = {}
        self.reset()

    def reset(self) -> None:
        """Forget all evidence."""
        self._rises, self._features = new_state(rises.STATE), new_state(features.STATE)

    def describe(self, evidence: Evidence, inputs: Records) -> None:
        """Write up to `CHUNK` hops to the start of `inputs`, which holds `rtloc.dsp.features.INPUTS`."""
        frames, hops = evidence.frames, len(evidence.frames)
        if hops not in self._passes:
            if hops > CHUNK:
                raise ValueError(f"at most {CHUNK} hops at a time")
            self._passes[hops] = bind_bands(self._session, self._cues[:hops], self._posterior[:hops])
        rises.rise_cues(self._rises, frames, evidence.cues, self._cues, self._strength)
        self._passes[hops].run()
        features.describe(
            self._features, frames, evidence.cues, evidence.posterior, self._posterior, self._strength, inputs
        )
