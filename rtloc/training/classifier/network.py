"""The sound classifier's network: convolutions along frequency, and then a GRU along time."""

import numpy as np
import torch
from torch import Tensor, nn

from rtloc.aid.classifier import FEATURES, FILTERS, FRAME_HOPS, OUTPUTS, Classifier, features_of
from rtloc.frontend.probe import probe_audio
from rtloc.model.onnx_session import open_session
from rtloc.training.export import Graph, check_export

_CONVOLUTIONS = ((12, 8), (24, 6), (40, 6))  # channels and width. Each halves the number of frequencies
_REGIONS = 4  # of frequency, in each of which the last convolution's maximum is taken
_POOLED = FILTERS // 2 ** len(_CONVOLUTIONS) // _REGIONS
_MEMORY = 96


class ClassifierNetwork(nn.Module):
    """Each convolution's weights are a matrix, which is what the optimiser is made for."""

    def __init__(self) -> None:
        super().__init__()
        inputs = [FEATURES.size, *(channels for channels, _ in _CONVOLUTIONS)]
        self.convolutions = nn.ModuleList(
            nn.Linear(before * width, channels)
            for before, (channels, width) in zip(inputs, _CONVOLUTIONS, strict=False)
        )
        self.gru = nn.GRU(inputs[-1] * _REGIONS, _MEMORY)
        self.head = nn.Linear(_MEMORY, OUTPUTS)

    def _kernels(self) -> list[tuple[Tensor, Tensor, int]]:
        """List each convolution's weights (outputs, inputs, width), biases and padding."""
        return [
            (layer.get_parameter("weight").unflatten(1, (-1, width)), layer.get_parameter("bias"), width // 2 - 1)
            for layer, (_, width) in zip(self.convolutions, _CONVOLUTIONS, strict=True)
        ]

    def forward(self, features: Tensor) -> Tensor:
        """From (frames, streams, features, filters) to log odds (frames, streams, outputs)."""
        x = features.flatten(0, 1)[:, :, None].contiguous(memory_format=torch.channels_last)  # the quickest layout
        for weight, bias, padding in self._kernels():
            x = nn.functional.conv2d(x, weight[:, :, None], bias, (1, 2), (0, padding)).relu_()
        x = nn.functional.max_pool2d(x, (1, _POOLED)).reshape(*features.shape[:2], -1)
        return self.head(self.gru(x)[0])

    def export(self) -> bytes:
        """Return the ONNX graph for one frame, which is checked against PyTorch on a sequence."""

        def gates(name: str) -> Tensor:  # ONNX has the update gate before the reset gate
            reset, update, new = self.gru.get_parameter(f"{name}_l0").chunk(3)
            return torch.cat([update, reset, new])[None]

        g = Graph()
        x = "features"
        for weight, bias, padding in self._kernels():
            x = g.add("Relu", g.add("Conv", x, weight, bias, strides=[2], pads=[padding, padding]))
        x = g.add("Reshape", g.add("MaxPool", x, kernel_shape=[_POOLED], strides=[_POOLED]), [1, 1, -1])
        weights = gates("weight_ih"), gates("weight_hh"), torch.cat([gates("bias_ih"), gates("bias_hh")], 1)
        x = g.add("GRU", x, *weights, "", "memory", hidden_size=_MEMORY, linear_before_reset=1)
        g.add("Reshape", x, [1, 1, -1], name="next_memory")
        g.add("Reshape", g.linear(g.add("Reshape", x, [1, -1]), self.head), [OUTPUTS], name="logits")
        inputs = {"features": (1, FEATURES.size, FILTERS), "memory": (1, 1, _MEMORY)}
        content = g.finish(inputs, {"logits": (OUTPUTS,), "next_memory": (1, 1, _MEMORY)})

        sound = probe_audio().T
        logits = Classifier(open_session(content)).classify(sound)[FRAME_HOPS - 1 :: FRAME_HOPS]
        check_export(np.ascontiguousarray(logits), self(torch.from_numpy(features_of(sound))[:, None]))
        return content
