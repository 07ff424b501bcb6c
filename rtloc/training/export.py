"""From PyTorch to ONNX, checked."""

import logging
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import torch

from rtloc.network import open_session

TOLERANCE = 1e-3


def export(module: torch.nn.Module, example: dict[str, torch.Tensor], outputs: Sequence[str], any_hops: bool) -> bytes:
    """The module as an ONNX graph that gives PyTorch's result. With `any_hops`, the first axis has no fixed size."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program: Any = torch.onnx.export(
            module.eval(),
            tuple(example.values()),
            input_names=list(example),
            output_names=list(outputs),
            dynamic_shapes=[{0: "hops"} for _ in example] if any_hops else None,
            opset_version=18,
            verbose=False,
        )
    model: onnx.ModelProto = program.model_proto
    graph = model.graph
    for described in (model, graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer):
        del described.metadata_props[:]  # stack traces, with the paths of the machine that trained it
    content: bytes = model.SerializeToString()
    check(content, module, example)
    return content


def check(graph: bytes, module: torch.nn.Module, example: dict[str, torch.Tensor]) -> None:
    """Raise unless ONNX Runtime and PyTorch agree on the example."""
    with torch.no_grad():
        expected = module(*example.values())
    results = open_session(graph).run(None, {name: tensor.numpy() for name, tensor in example.items()})
    for result, tensor in zip(results, expected if isinstance(expected, tuple) else [expected], strict=True):
        if not np.allclose(result, tensor.numpy(), rtol=TOLERANCE, atol=TOLERANCE):
            raise RuntimeError(f"the ONNX export differs from PyTorch by {np.abs(result - tensor.numpy()).max():g}")
