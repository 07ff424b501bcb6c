"""The tracker's graph, run hop by hop on rows of inputs."""

import numpy as np

from rtloc.dsp import features
from rtloc.dsp.tracking import OUTPUTS
from rtloc.grid import BANDS, DIRECTIONS, Records
from rtloc.network import BoundGraph, Session

INPUT_SHAPES = {
    "overview": (1, features.OVERVIEW),
    "per_band": (features.PER_BAND, BANDS),
    "evidence": (DIRECTIONS * features.KINDS, BANDS),
}
OUTPUT_SHAPES = {"logits": (DIRECTIONS, 2), "activity": (1, 1), "mask": (BANDS, 1)}


class TrackerHop:
    """`run(row)` reads that row of `inputs`, writes that row of `outputs`, and moves the state on."""

    def __init__(self, session: Session, inputs: Records) -> None:
        self._session, self._inputs = session, inputs
        self.outputs = np.zeros(len(inputs), OUTPUTS)
        shapes = {given.name: given.shape for given in session.get_inputs() if given.name not in INPUT_SHAPES}
        # Two copies of the state take turns as input and output, so it is never copied.
        self._states = [{name: np.zeros(shape, np.float32) for name, shape in shapes.items()} for _ in range(2)]
        self._graphs: list[BoundGraph | None] = [None] * (2 * len(inputs))
        self._turn = 0

    def reset(self) -> None:
        """Forget all hops."""
        for array in self._states[self._turn].values():
            array[:] = 0

    def run(self, row: int) -> None:
        """One hop."""
        (self._graphs[2 * row + self._turn] or self._bind(row)).run()
        self._turn ^= 1

    def _bind(self, row: int) -> BoundGraph:
        record = self._inputs[row : row + 1]
        places = record.view(np.float32)[: features.OVERVIEW], record["per_band"], record["evidence"]
        inputs = {name: place.reshape(shape) for (name, shape), place in zip(INPUT_SHAPES.items(), places, strict=True)}
        outputs = {name: self.outputs[name][row : row + 1].reshape(shape) for name, shape in OUTPUT_SHAPES.items()}
        following = {f"next_{name}": array for name, array in self._states[1 - self._turn].items()}
        graph = BoundGraph(self._session, inputs | self._states[self._turn], outputs | following)
        self._graphs[2 * row + self._turn] = graph
        return graph
