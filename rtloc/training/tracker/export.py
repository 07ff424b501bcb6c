"""The trained tracker as the table of weights that `rtloc.localization.tracker.tracker_network` runs."""

import numpy as np
import torch
from torch import Tensor, nn

from rtloc.grid import Floats
from rtloc.jit.simd import WIDTH
from rtloc.localization.tracker import tracker_network as runtime
from rtloc.localization.tracker.features import INPUTS
from rtloc.training.export import check_export
from rtloc.training.tracker.network import STATE_SHAPES, Tracker


def _widened(matrix: Tensor) -> Tensor:
    return nn.functional.pad(matrix, (0, -matrix.shape[-1] % WIDTH))


def _rows(weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """A layer's rows, from its `weight` (outputs, inputs)."""
    matrix = torch.cat([torch.zeros(1, len(weight)) if bias is None else bias[None], weight.T])
    return torch.cat(_widened(matrix).split(WIDTH, 1))


def export_tracker(net: Tracker) -> Floats:
    """The table (rows, 32). Run hop by hop as the engine runs it, it is checked against PyTorch on a whole sequence."""
    by_input, by_hidden, *biases = net.lstm.parameters()
    doubled = torch.tensor([1.0, 1, 2, 1]).repeat_interleave(runtime.MEMORY)
    middle, before, after = net.look.weight.chunk(3, 1)
    layers = {
        "lstm": _rows(torch.cat([by_hidden, by_input], 1) * doubled[:, None], (biases[0] + biases[1]) * doubled),
        "band_hidden": _rows(torch.cat([net.band_features.weight, net.band_advice.weight], 1), net.band_features.bias),
        "band_weights": _rows(torch.cat([net.band_weights.weight, net.band_mask.weight])),
        "band_biases": _rows(torch.cat([net.band_bias, net.band_mask.bias.expand(WIDTH, 1)], 1)),
        "look": _rows(torch.cat([before, middle, after], 1)),
        "verdicts": _rows(
            torch.cat([_widened(net.decide.weight), net.activity.weight]).T,
            _widened(torch.cat([net.decide.bias, net.activity.bias])),
        ),
    }
    parts = [
        layers[name] if name in layers else _rows(*net.get_submodule(name).parameters()) for name in runtime.LAYERS
    ]
    table = torch.cat(parts).detach().numpy()
    table.flags.writeable = False

    rows = np.random.default_rng(0).normal(0, 0.5, (20, 1, INPUTS.itemsize // 4)).astype(np.float32)
    outputs = np.zeros(len(rows), runtime.OUTPUTS)
    runtime.run(table, np.zeros(runtime.STATE_SIZE, np.float32), rows.view(INPUTS).ravel(), outputs, len(rows))
    expected = net(torch.from_numpy(rows), *(torch.zeros(1, *shape) for shape in STATE_SHAPES.values()))
    for name, sequence in zip(("logits", "activity", "mask"), expected, strict=False):
        check_export(outputs[name], sequence)
    return table
