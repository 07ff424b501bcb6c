"""The separator's network: dilated convolutions that take turns along frequency and time."""

import numpy as np
import torch
from torch import Tensor, nn

from rtloc.model.onnx_session import open_session
from rtloc.separation.refinement import FEATURES, PATCH, network_gains
from rtloc.training.export import Graph, check_export

CHANNELS = 48
# Each layer's steps along frequency and along time. Together they reach 700 Hz and 0.4 s to either side.
_DILATIONS = ((1, 0), (0, 1), (2, 0), (0, 2), (4, 0), (0, 4), (8, 0), (0, 8), (1, 0), (0, 1))
_SPAN, _LEAST = 1.4, -0.2  # of the gains, so that 0 and 1 are easy to reach


class Separator(nn.Module):
    """Weights are kept as matrices, which is how `rtloc.training.fitting` wants them."""

    def __init__(self) -> None:
        super().__init__()
        self.read = nn.Linear(FEATURES * PATCH, CHANNELS)
        self.layers = nn.ModuleList(nn.Linear(3 * CHANNELS, CHANNELS) for _ in _DILATIONS)
        self.write = nn.Linear(CHANNELS, 2 * PATCH)

    def _convolutions(self) -> list[tuple[Tensor, Tensor, list[int], list[int], list[int]]]:
        """Each one's weight, bias, strides, padding and dilations."""
        shapes = [(self.read, (PATCH, 1), [PATCH, 1], (0, 0))]
        for layer, steps in zip(self.layers, _DILATIONS, strict=True):
            assert isinstance(layer, nn.Linear)
            shapes.append((layer, (3, 1) if steps[0] else (1, 3), [1, 1], steps))
        shapes.append((self.write, (1, 1), [1, 1], (0, 0)))
        return [
            (layer.weight.view(len(layer.weight), -1, *size), layer.bias, strides, list(steps), [s or 1 for s in steps])
            for layer, size, strides, steps in shapes
        ]

    def forward(self, features: Tensor) -> Tensor:
        """From features (count, 10, bins, frames) to gains (count, 2, bins, frames)."""
        first, *middle, last = self._convolutions()
        x = nn.functional.conv2d(features.contiguous(memory_format=torch.channels_last), *first)
        for layer in middle:
            x = x + nn.functional.conv2d(x.relu(), *layer)
        gains = nn.functional.conv2d(x.relu(), *last).sigmoid() * _SPAN + _LEAST
        return gains.unflatten(1, (2, PATCH)).transpose(2, 3).flatten(2, 3)

    def export(self) -> bytes:
        """The graph, checked against PyTorch."""
        g = Graph()

        def convolve(
            x: str, weight: Tensor, bias: Tensor, strides: list[int], pads: list[int], steps: list[int]
        ) -> str:
            return g.add("Conv", x, weight, bias, strides=strides, pads=2 * pads, dilations=steps)

        first, *middle, last = self._convolutions()
        x = convolve("features", *first)
        for layer in middle:
            x = g.add("Add", convolve(g.add("Relu", x), *layer), x)
        x = g.add("Mul", g.add("Sigmoid", convolve(g.add("Relu", x), *last)), torch.tensor(_SPAN))
        g.add("Add", x, torch.tensor(_LEAST), name="gains")
        content = g.finish({"features": (1, FEATURES, "bins", "frames")}, {"gains": (1, 2 * PATCH, "fours", "frames")})
        example = np.random.default_rng(0).standard_normal((FEATURES, 40, 30), np.float32)
        check_export(network_gains(open_session(content), example), self(torch.from_numpy(example)[None]))
        return content
