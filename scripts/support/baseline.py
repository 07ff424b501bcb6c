"""The paper's system in plain NumPy and SciPy, with 32 separate ONNX models, made of the tests' reference kernels."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from rtloc.frontend.dictionary import start_nmf
from rtloc.grid import AZIMUTHS, BANDS, CUES, DIRECTIONS, HOP, MAX_LAG, WINDOW_LENGTH, Floats
from rtloc.localization.weighted.weighting import FLAT, POSTERIOR_ALPHA
from rtloc.model.model import Model
from rtloc.model.onnx_session import Session, open_session
from scripts.support import reference


def band_sessions(model: Model) -> list[Session]:
    """The paper's batched network, taken apart into one model a band."""
    stored = [
        numpy_helper.to_array(tensor) for tensor in onnx.load_from_string(model.graphs["bands"]).graph.initializer
    ]
    arrays = [array for array in stored if array.ndim == 3]  # each layer's weights, then its biases
    ends = [
        helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, [1, s]) for n, s in (("x0", CUES), ("x3", DIRECTIONS))
    ]
    nodes = []
    for layer, activation in enumerate(("Sigmoid", "Sigmoid", "Softmax")):
        nodes.append(helper.make_node("Gemm", [f"x{layer}", f"p{2 * layer}", f"p{2 * layer + 1}"], [f"y{layer}"]))
        nodes.append(helper.make_node(activation, [f"y{layer}"], [f"x{layer + 1}"]))
    sessions = []
    for band in range(BANDS):
        constants = [numpy_helper.from_array(array[band], f"p{number}") for number, array in enumerate(arrays)]
        graph = helper.make_graph(nodes, "band", ends[:1], ends[1:], constants)
        whole = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
        sessions.append(open_session(whole.SerializeToString()))
    return sessions


class Baseline:
    """Takes one hop at 16 kHz a call. It computes what `Localizer(16000, "paper", "nmf")` does, as a test checks."""

    def __init__(self) -> None:
        model = Model.load("paper")
        self._sessions, self._beta = band_sessions(model), model.settings["nmf"].beta
        self._nmf = reference.OnlineNmf(start_nmf(model, "nmf"))
        self._offset, self._filters = np.zeros((2, 1)), np.zeros((BANDS, 2, 4), complex)
        self._frame, self._bands = np.zeros((2, WINDOW_LENGTH)), np.zeros((BANDS, 2, MAX_LAG + WINDOW_LENGTH))
        self.posterior = self._support = np.zeros(DIRECTIONS)
        self._hops = 0

    def process(self, block: Floats) -> float:
        """The azimuth after one more hop (160, 2)."""
        samples, self._offset = reference.remove_dc(block.T, self._offset)
        self._frame = np.concatenate([self._frame[:, HOP:], samples], axis=1)
        self._bands = np.concatenate([self._bands[..., HOP:], reference.gammatone(samples, self._filters)], axis=2)
        cues = reference.cues(self._bands).astype(np.float32)
        posteriors = np.array(
            [s.run(None, {"x0": cues[band : band + 1]})[0][0] for band, s in enumerate(self._sessions)]
        )
        target, masker = self._nmf.separate(reference.magnitudes(self._frame).sum(axis=0))
        term = reference.product(posteriors, reference.weights(target, masker, self._beta))
        self._hops += 1
        self._support += (term - term.min() - self._support) * max(POSTERIOR_ALPHA, 1 / (self._hops + 4))
        self.posterior = (self._support + FLAT) / (self._support + FLAT).sum()
        return float(AZIMUTHS[self.posterior.argmax()])
