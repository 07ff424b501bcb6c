"""Exporting networks to ONNX. Every export is checked against its PyTorch module.

Networks that run every hop are written node by node with `Graph`. PyTorch's exporter makes more than twice the nodes
for them, and each node costs ONNX Runtime over half a microsecond. Other networks use that exporter.
"""

import logging
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper

from rtloc.grid import Floats

TOLERANCE = 1e-3
type Shapes = Mapping[str, Sequence[int | str]]


class Graph:
    """A graph under construction. Values are passed by name; a tensor or a list of integers becomes a constant."""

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
        input_infos, output_infos = [
            [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape) for name, shape in shapes.items()]
            for shapes in (inputs, outputs)
        ]
        graph = helper.make_graph(self._nodes, "rtloc", input_infos, output_infos, self._constants)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
        onnx.checker.check_model(model, full_check=True)
        return model.SerializeToString()


def exported_by_pytorch(
    module: torch.nn.Module, example: torch.Tensor, dynamic_axes: Mapping[int, Any], input: str, output: str
) -> bytes:
    """Export a module of one input and one output, and return the bytes of the ONNX file."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it lists the optional packages that are missing
    with warnings.catch_warnings(action="ignore"):  # PyTorch warns of its own deprecated calls
        program = torch.onnx.export(
            module.eval(),
            (example,),
            input_names=[input],
            output_names=[output],
            dynamic_shapes=[dynamic_axes],
            opset_version=18,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    graph = model.graph
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer):
        part.ClearField("metadata_props")  # they hold stack traces, which contain local paths
    return model.SerializeToString()


def check_export(result: Floats, expected: torch.Tensor) -> None:
    """Raise an error unless an exported network's result matches PyTorch's."""
    reference = expected.detach().numpy()
    result = result.reshape(reference.shape)
    if not np.allclose(result, reference, rtol=TOLERANCE, atol=TOLERANCE):
        raise RuntimeError(f"the export differs from PyTorch by {np.abs(result - reference).max():g}")
