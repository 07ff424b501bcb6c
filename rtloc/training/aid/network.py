"""The aid's networks: the side chain's, and the fast gains behind it.

In both, all bands share the weights, and matrices mix the bands. In the first, each band has its own memory.
"""

import numpy as np
import torch
from torch import Tensor, nn

from rtloc.aid import enhancer, fast_gains
from rtloc.aid.beam_steering import FEATURES, SPEECH
from rtloc.aid.beams import CONTEXT, LEAST_GAIN, MASK
from rtloc.grid import BANDS, Floats
from rtloc.model.model import Model
from rtloc.model.onnx_session import open_session
from rtloc.training.export import Graph, check_export
from rtloc.training.gated_mean import gated_mean

_HIDDEN = 48
MEMORY = 32  # values that each band remembers
_LEAST = torch.tensor([[LEAST_GAIN], [LEAST_GAIN], [0], [0]])  # of each output


def _near_bands() -> Tensor:
    near = torch.exp(-0.5 * (torch.arange(BANDS)[:, None] - torch.arange(BANDS)).square() / 9)
    return near / near.sum(1, keepdim=True)


def _mixed(across: Tensor, x: Tensor) -> Tensor:
    """Compute `across @ x` for (..., bands, values). As a batch of products, it needs no transposed copy of `x`."""
    rows = x.flatten(0, -3)
    return torch.bmm(across.expand(len(rows), -1, -1), rows).view(x.shape)


class FastNetwork(nn.Module):
    """The network that `fast_gains.run_network` runs. Before training, it changes nothing."""

    def __init__(self) -> None:
        super().__init__()
        self.read, self.again, self.write = (
            nn.Linear(*fast_gains.SHAPES[name][::-1], bias=False) for name in ("read", "again", "write")
        )
        self.across = nn.Parameter(_near_bands())
        nn.init.zeros_(self.write.weight)

    def forward(self, features: Tensor, context: Tensor) -> Tensor:
        """From (..., bands, features) and (..., bands, context) to both gains' corrections (..., bands, 2)."""
        x = (self.read(features) + context).relu_()
        own, others = self.again.weight.chunk(2, 1)
        return self.write((x @ own.T + _mixed(self.across, x @ others.T)).relu_())

    def tensors(self) -> dict[str, Floats]:
        """Return the weights as a model stores them."""
        weights = {"read": self.read.weight, "again": self.again.weight, "write": self.write.weight}
        return {name: weight.detach().numpy() for name, weight in (weights | {"across": self.across.T}).items()}


class AidNetwork(nn.Module):
    """Before training, its outputs follow the tracker's mask, so it can steer the beamformer for the first examples."""

    def __init__(self) -> None:
        super().__init__()
        self.read, self.again, self.combine = (
            nn.Linear(n, _HIDDEN, bias=False) for n in (FEATURES.size, 2 * _HIDDEN, _HIDDEN + 2 * MEMORY)
        )
        self.biases = nn.ParameterList(torch.zeros(BANDS, _HIDDEN) for _ in range(3))
        self.across = nn.ParameterList(_near_bands() for _ in range(2))
        self.gate = nn.Linear(_HIDDEN, MEMORY)
        self.value = nn.Linear(_HIDDEN, MEMORY, bias=False)
        self.write = nn.Linear(_HIDDEN, len(_LEAST), bias=False)
        self.skip = nn.Linear(FEATURES.size, len(_LEAST))
        self.context = nn.Linear(_HIDDEN, CONTEXT)
        self.fast = FastNetwork()
        with torch.no_grad():
            self.gate.bias.copy_(torch.linspace(-4, 2, MEMORY))
            self.write.weight.mul_(0.1)
            self.skip.weight.zero_()[:, SPEECH] = torch.tensor([1.0, 1.0, 2.0, 0.0])
            self.skip.bias.copy_(torch.tensor([1.0, -0.5, 0.0, -4.0]))

    def side_chain(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """From (hops, streams, bands, features) to the outputs' log odds and the context, with the same axes."""
        x = (self.read(features) + self.biases[0]).relu_()
        x = (self.again(torch.cat([x, _mixed(self.across[0], x)], 3)) + self.biases[1]).relu_()
        memory = gated_mean(self.gate(x).sigmoid(), self.value(x), x.new_zeros(*x.shape[1:3], MEMORY))
        x = (self.combine(torch.cat([x, memory, _mixed(self.across[1], memory)], 3)) + self.biases[2]).relu_()
        return self.write(x) + self.skip(features), self.context(x)

    def forward(self, features: Tensor, fast_features: Tensor) -> tuple[Tensor, Tensor]:
        """Return the gains (hops, streams, steps, 2, bands), and the masks' log odds (hops, streams, 2, bands)."""
        logits, context = self.side_chain(features)
        corrected = logits[:, :, None, :, :MASK] + self.fast(fast_features, context[:, :, None])
        return LEAST_GAIN + (1 - LEAST_GAIN) * corrected.mT.contiguous().sigmoid(), logits[..., MASK:].mT

    def installed_in(self, model: Model) -> Model:
        """Return the model with these networks."""
        return enhancer.SPEC.install(model, self.export(), self.fast.tensors())

    def export(self) -> bytes:
        """Return the side chain's ONNX graph for one hop, which is checked against PyTorch on a sequence."""
        g = Graph()
        x = g.add("Relu", g.linear("features", self.read, self.biases[0], transA=1))
        both = g.add("Concat", x, g.add("MatMul", self.across[0], x), axis=1)
        x = g.add("Relu", g.linear(both, self.again, self.biases[1]))
        change = g.add("Mul", g.add("Sigmoid", g.linear(x, self.gate)), g.linear(x, self.value, "memory", beta=-1.0))
        memory = g.add("Add", "memory", change, name="next_memory")
        everything = g.add("Concat", x, memory, g.add("MatMul", self.across[1], memory), axis=1)
        x = g.add("Relu", g.linear(everything, self.combine, self.biases[2]))
        skipped = g.add("Gemm", self.skip.weight, "features", self.skip.bias[:, None])
        sigmoids = g.add("Sigmoid", g.add("Gemm", self.write.weight, x, skipped, transB=1))
        g.add("Gemm", torch.diag(1 - _LEAST[:, 0]), sigmoids, _LEAST, name="outputs")
        g.add("Gemm", self.context.weight, x, self.context.bias[:, None], transB=1, name="context")
        inputs = {"features": (FEATURES.size, BANDS), "memory": (BANDS, MEMORY)}
        outputs = {"outputs": (len(_LEAST), BANDS), "context": (CONTEXT, BANDS), "next_memory": (BANDS, MEMORY)}
        content = g.finish(inputs, outputs)

        state, graph = enhancer.bind_network(open_session(content))
        example = np.random.default_rng(0).standard_normal((10, 1, BANDS, FEATURES.size), np.float32)
        for features, logits, context in zip(example, *self.side_chain(torch.from_numpy(example)), strict=True):
            state["features"], state["memory"] = features.mT, state["next_memory"]
            graph.run()
            check_export(state["beams"]["outputs"], _LEAST + (1 - _LEAST) * logits.mT.sigmoid())
            check_export(state["beams"]["context"], context.mT)
        return content
