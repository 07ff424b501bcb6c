"""Running an ONNX graph on buffers that stay in place."""

import numpy as np
import onnxruntime
from onnxruntime import InferenceSession as Session

from rtloc.grid import Floats

# Importing rtloc sets ORT_DISABLE_TELEMETRY. This covers rtloc's sessions where ONNX Runtime was imported before that.
onnxruntime.disable_telemetry_events()


def open_session(graph: bytes) -> Session:
    """Load a graph to run on the calling thread alone. Any number of streams may share it."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.log_severity_level = 4
    return Session(graph, options, providers=["CPUExecutionProvider"])


class BoundGraph:
    """A session whose inputs and outputs are tied to float32 arrays. `run()` reads and writes them in place."""

    def __init__(self, session: Session, inputs: dict[str, Floats], outputs: dict[str, Floats]) -> None:
        self.inputs, self.outputs = inputs, outputs  # keeps the arrays alive: the binding holds only their addresses
        self._session = session
        self._binding = session.io_binding()
        for bind, arrays in ((self._binding.bind_input, inputs), (self._binding.bind_output, outputs)):
            for name, array in arrays.items():
                bind(name, "cpu", 0, np.float32, array.shape, array.ctypes.data)

    def run(self) -> None:
        """Run the graph once."""
        self._session.run_with_iobinding(self._binding)
