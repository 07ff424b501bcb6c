"""Writing ONNX graphs node by node.

PyTorch's exporter makes more than twice the nodes for the same network, and each costs ONNX Runtime more than half a
microsecond. So the graphs are written out, and every export is checked against the PyTorch module.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper

from rtloc.grid import Floats

TOLERANCE = 1e-3
Shapes = Mapping[str, Sequence[int | str]]


class Graph:
    """A graph under construction. Values go by name; a tensor or a list of integers becomes a constant."""

    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []

    def _name(self, value: str | torch.Tensor | list[int]) -> str:
        if isinstance(value, str):
            return value
        array = np.array(value, np.int64) if isinstance(value, list) else value.detach().numpy()
        self._constants.append(numpy_helper.from_array(array, f"constant{len(self._constants)}"))
        return self._constants[-1].name

    def add(self, operator: str, *inputs: Any, name: str = "", **attributes: Any) -> str:
        """Add a node, and return its output's name."""
        name = name or f"{operator.lower()}{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, [self._name(value) for value in inputs], [name], **attributes))
        return name

    def linear(self, value: str, layer: torch.nn.Linear, plus: Any = None, **attributes: Any) -> str:
        """Apply a layer. `plus` takes the place of its bias."""
        bias = layer.bias if plus is None else plus
        return self.add("Gemm", value, layer.weight.T, *([] if bias is None else [bias]), **attributes)

    def finish(self, inputs: Shapes, outputs: Shapes) -> bytes:
        """The graph as the bytes of an ONNX file."""
        ends = [
            [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape) for name, shape in shapes.items()]
            for shapes in (inputs, outputs)
        ]
        graph = helper.make_graph(self._nodes, "rtloc", ends[0], ends[1], self._constants)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
        onnx.checker.check_model(model, full_check=True)
        return model.SerializeToString()


def check_export(result: Floats, expected: torch.Tensor) -> None:
    """Raise unless an exported network's result is PyTorch's."""
    wanted = expected.detach().numpy()
    if not np.allclose(result.reshape(wanted.shape), wanted, rtol=TOLERANCE, atol=TOLERANCE):
        raise RuntimeError(
            f"the export differs from PyTorch by {np.abs(result.reshape(wanted.shape) - wanted).max():g}"
        )
