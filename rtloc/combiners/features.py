"""From the front end's evidence to the tracker's inputs, for the engine and for training alike."""

from typing import NamedTuple

import numpy as np

from rtloc.dsp import features, rises
from rtloc.dsp.jit import new_state
from rtloc.frontend import CHUNK, Evidence
from rtloc.grid import BANDS, CUES, DIRECTIONS, Floats
from rtloc.model import Model
from rtloc.network import BoundGraph, bind_bands


class Inputs(NamedTuple):
    """The tracker's inputs, under their names in its graph. `rtloc.dsp.features.describe` gives their shapes."""

    per_band: Floats
    per_hop: Floats
    evidence: Floats


_SHAPES = [
    (CUES, BANDS),  # the rise's cues, posterior and strength
    (DIRECTIONS, BANDS),
    (BANDS,),
    (features.PER_BAND, BANDS),
    (features.PER_HOP,),
    (2, DIRECTIONS, BANDS),
]


class Describer:
    """One stream's tracker inputs."""

    def __init__(self, model: Model) -> None:
        self._session = model.session("rises")
        self._room = [np.zeros((CHUNK, *shape), np.float32) for shape in _SHAPES]
        self.inputs = Inputs(*self._room[3:])
        """Where `describe` writes, from the first row on."""
        self._passes: dict[int, BoundGraph] = {}
        self.reset()

    def reset(self) -> None:
        """Forget all evidence."""
        self._rises, self._features = new_state(rises.STATE), new_state(features.STATE)

    def describe(self, evidence: Evidence) -> None:
        """Write the inputs for up to `CHUNK` hops."""
        frames, hops = evidence.frames, len(evidence.frames)
        cues, posterior, strength = self._room[:3]
        if hops not in self._passes:
            if hops > CHUNK:
                raise ValueError(f"at most {CHUNK} hops at a time")
            self._passes[hops] = bind_bands(self._session, cues[:hops], posterior[:hops])
        rises.rise_cues(self._rises, frames, evidence.cues, cues, strength)
        self._passes[hops].run()
        features.describe(self._features, frames, evidence.cues, evidence.posterior, posterior, strength, *self.inputs)
