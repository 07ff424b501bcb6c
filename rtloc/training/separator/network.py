"""The separator's network: dilated convolutions that alternate between frequency and time."""

import numpy as np
import torch
from torch import Tensor, nn

from rtloc.model.onnx_session import open_session
from rtloc.separation.refinement import FEATURES, PATCH, network_gains
from rtloc.training.export import check_export, exported_by_pytorch

CHANNELS = 48
# Each layer's dilation along frequency and along time. Together they reach 700 Hz and 0.4 s to either side.
_DILATIONS = ((1, 0), (0, 1), (2, 0), (0, 2), (4, 0), (0, 4), (8, 0), (0, 8), (1, 0), (0, 1))
# The gains go a little beyond 0 and 1, so that the network can easily reach 0 and 1.
_GAIN_RANGE = 1.4
_LEAST_GAIN = -0.2


class Separator(nn.Module):
    """Estimates the beams' gains. Weights are stored as matrices, because `rtloc.training.fitting` needs that."""

    def __init__(self) -> None:
        super().__init__()
        self.read = nn.Linear(FEATURES.size * PATCH, CHANNELS)
        self.layers = nn.ModuleList(nn.Linear(3 * CHANNELS, CHANNELS) for _ in _DILATIONS)
        self.write = nn.Linear(CHANNELS, 2 * PATCH)

    def _convolutions(self) -> list[tuple[Tensor, Tensor, list[int], list[int], list[int]]]:
        """Return each convolution's weight, bias, strides, padding and dilations."""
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
        """Turn features (count, 10, bins, frames) into gains (count, 2 beams * 4 bins, bins / 4, frames)."""
        first, *middle, last = self._convolutions()
        x = nn.functional.conv2d(features, *first)
        for layer in middle:
            x = x + nn.functional.conv2d(x.relu(), *layer)
        return nn.functional.conv2d(x.relu(), *last).sigmoid() * _GAIN_RANGE + _LEAST_GAIN

    def gains(self, features: Tensor) -> Tensor:
        """Run `forward`, and put the gains in the order of the bins: (count, 2, bins, frames)."""
        gains = self(features.contiguous(memory_format=torch.channels_last))
        return gains.unflatten(1, (2, PATCH)).transpose(2, 3).flatten(2, 3)

    def export(self) -> bytes:
        """Return the ONNX graph, which is checked against PyTorch on an input of another size."""
        axes = {2: PATCH * torch.export.Dim("patches"), 3: torch.export.Dim("frames")}
        content = exported_by_pytorch(self, torch.zeros(1, FEATURES.size, 16 * PATCH, 50), axes, "features", "gains")
        example = np.random.default_rng(0).standard_normal((FEATURES.size, 40, 30), np.float32)
        check_export(network_gains(open_session(content), example), self.gains(torch.from_numpy(example)[None]))
        return content
