"""The per-band network: from one band's 34 cues to P(azimuth | band)."""

from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch

from rtloc.frontend.band_network import band_posteriors
from rtloc.grid import BANDS, CUES, DIRECTIONS
from rtloc.model.onnx_session import open_session
from rtloc.progress import Report
from rtloc.training.bands.dataset import Examples
from rtloc.training.device import training_device
from rtloc.training.export import Graph, check_export
from rtloc.training.fitting import fit, on_grid

_BATCH = 256


@dataclass(frozen=True)
class Shape:
    """The layers of a per-band network."""

    hidden: tuple[int, ...]
    groups: tuple[int, ...]
    """The number of sets of weights in each layer. Neighbouring bands share a set.

    In the first layer, each band always has its own biases. Sharing costs little accuracy and saves time, because a
    hop's time grows with the size of the weights and with the number of matrix products.
    """
    sigmoid: bool = False


class BandNetwork(torch.nn.Module):
    """The networks of all bands, which run as one batch."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        layers = list(zip(shape.groups, pairwise((CUES, *shape.hidden, DIRECTIONS)), strict=True))
        self.weights = torch.nn.ParameterList(torch.randn(groups, a, b) * a**-0.5 for groups, (a, b) in layers)
        self.biases = torch.nn.ParameterList(
            torch.zeros(groups if depth else BANDS, 1, b) for depth, (groups, (_, b)) in enumerate(layers)
        )
        self.activation, self._operator = (torch.sigmoid, "Sigmoid") if shape.sigmoid else (torch.relu, "Relu")

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """From cues (bands, examples, 34) to logits (bands * examples, 37)."""
        for depth, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            x = (self.activation(x) if depth else x).reshape(len(weight), -1, weight.shape[1]) @ weight
            x = x.view(len(bias), -1, x.shape[2]) + bias
        return x.flatten(0, 1)

    def export(self, example: torch.Tensor) -> bytes:
        """The graph from cues (hops, 34, bands) to posteriors (hops, 37, bands), checked on an `example` input."""
        graph = Graph()
        x = graph.add("Transpose", "cues", perm=[2, 0, 1])
        current_groups = BANDS

        def grouped(value: str, groups: int, width: int) -> str:
            """Reshape a value into `groups` groups, unless it has that many. A single group needs no axis."""
            nonlocal current_groups
            if groups == current_groups:
                return value
            current_groups = groups
            return graph.add("Reshape", value, [-1, width] if groups == 1 else [groups, -1, width])

        for depth, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            groups, inputs, outputs = weight.shape
            x = grouped(graph.add(self._operator, x) if depth else x, groups, inputs)
            if len(bias) == 1:
                x = graph.add("Gemm", x, weight[0], bias[0])
            else:
                x = graph.add("Add", grouped(graph.add("MatMul", x, weight), len(bias), outputs), bias)
        x = graph.add("Reshape", graph.add("Softmax", x), [BANDS, -1, DIRECTIONS])
        graph.add("Transpose", x, perm=[1, 2, 0], name="posterior")
        content = graph.finish({"cues": ("hops", CUES, BANDS)}, {"posterior": ("hops", DIRECTIONS, BANDS)})
        result = band_posteriors(open_session(content), example.permute(1, 2, 0).numpy())
        check_export(result.transpose(2, 0, 1), self(example).softmax(1))
        return content


def fit_bands(
    examples: Examples, shape: Shape, steps: int, seed: int, checkpoint: Path | None, report: Report
) -> bytes:
    """Train a per-band network and return it as an ONNX graph."""
    cues, azimuths = torch.from_numpy(examples.cues), torch.from_numpy(examples.azimuths)
    count = cues.shape[1]
    # Neighbouring lags of a low band are nearly the same number, so the cues are whitened.
    sample = cues[:, :: max(count // 20_000, 1)].double()
    mean = sample.mean(1, keepdim=True)
    centred = (sample - mean).reshape(shape.groups[0], -1, CUES)
    variances, axes = torch.linalg.eigh(centred.mT @ centred / centred.shape[1])
    whitening = (axes / (variances[:, None] + 2e-3).sqrt()).float()
    mean = mean.float()
    bands_per_group = BANDS // shape.groups[0]

    torch.manual_seed(seed)
    device = training_device()
    network = BandNetwork(shape).to(device)
    band_means = mean.to(device)
    band_whitening = whitening.repeat_interleave(bands_per_group, 0).to(device)

    def loss_at(step: int) -> torch.Tensor:
        chosen = torch.from_numpy(np.random.default_rng([seed, 2, step]).integers(count, size=_BATCH))
        logits = network((cues.index_select(1, chosen).to(device).float() - band_means) @ band_whitening)
        return torch.nn.functional.cross_entropy(logits, on_grid(azimuths[:, chosen].flatten().to(device)))

    fit(network, loss_at, steps, 6e-3, checkpoint, "Training the per-band network", report)
    network.cpu()
    with torch.no_grad():  # the mean and the whitening become part of the first layer
        network.weights[0].copy_(whitening @ network.weights[0])
        network.biases[0].sub_(mean @ network.weights[0].repeat_interleave(bands_per_group, 0))
    return network.export(cues[:, :64].float())
