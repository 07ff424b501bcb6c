"""The per-band network: from one band's 34 cues to P(azimuth | band)."""

from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch

from rtloc.grid import AZIMUTHS, BANDS, CUES, DIRECTIONS, LAGS, Floats
from rtloc.network import band_posteriors, open_session
from rtloc.progress import Report
from rtloc.training.band_examples import Examples
from rtloc.training.export import Graph, check_export
from rtloc.training.fitting import fit, on_grid

_BATCH = 256


@dataclass(frozen=True)
class Shape:
    """The layers of a per-band network."""

    hidden: tuple[int, ...]
    own_layers: int
    """How many layers each band has to itself. The rest are shared: a hop's time goes with the bytes of weights."""
    sigmoid: bool = False


class BandNetwork(torch.nn.Module):
    """All bands as one batch."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        sizes = list(pairwise((CUES, *shape.hidden, DIRECTIONS)))
        own = sizes[: shape.own_layers]
        self.weights = torch.nn.ParameterList(torch.randn(BANDS, a, b) * a**-0.5 for a, b in own)
        self.biases = torch.nn.ParameterList(torch.zeros(BANDS, 1, b) for _, b in own)
        self.shared = torch.nn.ModuleList(torch.nn.Linear(a, b) for a, b in sizes[shape.own_layers :])
        self.activation, self._operator = (torch.sigmoid, "Sigmoid") if shape.sigmoid else (torch.relu, "Relu")

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """From cues (bands, examples, 34) to logits (bands * examples, 37)."""
        for depth, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            x = (self.activation(x) if depth else x) @ weight + bias
        x = x.flatten(0, 1)
        for layer in self.shared:
            x = layer(self.activation(x))
        return x

    def export(self, example: torch.Tensor) -> bytes:
        """The graph from cues (hops, 34, bands) to posteriors (hops, 37, bands), checked on an `example` input."""
        graph = Graph()
        x = graph.add("Transpose", "cues", perm=[2, 0, 1])
        for depth, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            x = graph.add("Add", graph.add("MatMul", graph.add(self._operator, x) if depth else x, weight), bias)
        x = graph.add("Flatten", x, axis=2)
        for layer in self.shared:
            assert isinstance(layer, torch.nn.Linear)
            x = graph.linear(graph.add(self._operator, x), layer)
        x = graph.add("Reshape", graph.add("Softmax", x), [BANDS, -1, DIRECTIONS])
        graph.add("Transpose", x, perm=[1, 2, 0], name="posterior")
        content = graph.finish({"cues": ("hops", CUES, BANDS)}, {"posterior": ("hops", DIRECTIONS, BANDS)})
        result = band_posteriors(open_session(content), example.permute(1, 2, 0).numpy())
        check_export(result.transpose(2, 0, 1), self(example).softmax(1))
        return content


def fit_bands(
    examples: Examples, shape: Shape, steps: int, seed: int, checkpoint: Path | None, stage: str, report: Report
) -> bytes:
    """Train a per-band network and return it as an ONNX graph."""
    cues, azimuths = torch.from_numpy(examples.cues), torch.from_numpy(examples.azimuths)
    count = cues.shape[1]
    # Neighbouring lags of a low band are nearly the same number, so each band's cues are whitened.
    sample = cues[:, :: max(count // 20_000, 1)].double()
    mean = sample.mean(1, keepdim=True)
    variances, axes = torch.linalg.eigh((sample - mean).mT @ (sample - mean) / sample.shape[1])
    mean, whitening = mean.float(), (axes / (variances[:, None] + 2e-3).sqrt()).float()

    torch.manual_seed(seed)
    network = BandNetwork(shape)

    def loss_at(step: int) -> torch.Tensor:
        chosen = torch.from_numpy(np.random.default_rng([seed, 2, step]).integers(count, size=_BATCH))
        logits = network((cues.index_select(1, chosen).float() - mean) @ whitening)
        return torch.nn.functional.cross_entropy(logits, on_grid(azimuths[:, chosen].flatten()))

    fit(network, loss_at, steps, 6e-3, checkpoint, stage, report)
    with torch.no_grad():
        network.weights[0].copy_(whitening @ network.weights[0])
        network.biases[0].sub_(mean @ network.weights[0])
    return network.export(cues[:, :64].float())


def level_differences(examples: Examples) -> Floats:
    """The level difference (37, bands) that each direction has in the examples: its mean, as a natural logarithm."""
    table = np.zeros((DIRECTIONS, BANDS), np.float32)
    for band in range(BANDS):
        near = np.abs(examples.azimuths[band, :50_000] - AZIMUTHS[:, None]) <= 5
        table[:, band] = near @ examples.cues[band, :50_000, LAGS].astype(float) / np.maximum(near.sum(axis=1), 1)
    return table
