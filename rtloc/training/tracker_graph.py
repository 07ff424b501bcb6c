"""One hop of the tracker as an ONNX graph of few nodes, with its state as inputs and outputs."""

import numpy as np
import torch

from rtloc.combiners.tracker_hop import INPUT_SHAPES, OUTPUT_SHAPES, TrackerHop
from rtloc.dsp.features import INPUTS
from rtloc.grid import BANDS, DIRECTIONS
from rtloc.network import open_session
from rtloc.training.export import Graph, check_export
from rtloc.training.tracker_network import ADVICE, AROUND, CONTEXTS, MAPS, MEMORY, STATE_SHAPES, Tracker

# Some cells count hops. Unchecked they would grow for hours, and take as long to come back. This takes over 5 s.
_CELL_LIMIT = 500.0


def export_tracker(net: Tracker) -> bytes:
    """The graph. Run hop by hop as the engine runs it, it is checked against PyTorch on a whole sequence."""
    g = Graph()

    # The LSTM as plain products: ONNX Runtime's own takes longer to set up than to run.
    by_input, by_hidden, *biases = net.lstm.parameters()
    weights, bias = torch.cat([by_input, by_hidden], 1).T, biases[0] + biases[1]
    admit, keep, value, emit = torch.arange(4 * MEMORY).chunk(4)
    gated = torch.cat([admit, keep, emit])
    both = g.add("Concat", g.add("Relu", g.linear("overview", net.embed)), "hidden", axis=1)
    gates = g.split(g.add("Sigmoid", g.add("Gemm", both, weights[:, gated], bias[gated])), [MEMORY] * 3)
    news = g.add("Mul", gates[0], g.add("Tanh", g.add("Gemm", both, weights[:, value], bias[value])))
    cell = g.add("Add", g.add("Mul", gates[1], "cell"), news)
    cell = g.add("Clip", cell, torch.tensor(-_CELL_LIMIT), torch.tensor(_CELL_LIMIT), name="next_cell")
    hidden = g.add("Mul", gates[2], g.add("Tanh", cell), name="next_hidden")
    advice, for_look, for_summary = g.split(g.linear(hidden, net.contexts), CONTEXTS)

    bands = g.linear("per_band", net.band_features, transA=1)
    bands = g.add("Relu", g.linear(g.add("Reshape", advice, [ADVICE, BANDS]), net.band_advice, bands, transA=1))
    g.add("Sigmoid", g.linear(bands, net.band_mask), name="mask")
    maps = g.add("MatMul", "evidence", g.add("Sigmoid", g.linear(bands, net.band_weights, net.band_bias)))
    maps = g.add("Reshape", maps, [DIRECTIONS, MAPS])

    near = g.add("Reshape", g.add("Gather", maps, AROUND), [DIRECTIONS, 3 * MAPS])
    for_look = g.linear(g.add("ReduceMax", maps, axes=[0]), net.look_peaks, for_look)
    look = g.add("Relu", g.linear(near, net.look, for_look))
    gap = g.linear(look, net.value, "directions", beta=-1.0)
    change = g.add("Mul", g.add("Sigmoid", g.linear(look, net.gate)), gap)
    memory = g.add("Add", "directions", change, name="next_directions")

    summary = g.add("Relu", g.linear(g.add("ReduceMax", memory, axes=[0]), net.summarise, for_summary))
    g.linear(g.add("Relu", g.linear(memory, net.read, g.linear(summary, net.read_summary))), net.decide, name="logits")
    g.linear(summary, net.activity, name="activity")

    state = {name: shape if len(shape) == 2 else (1, *shape) for name, shape in STATE_SHAPES.items()}
    content = g.finish(INPUT_SHAPES | state, OUTPUT_SHAPES | {f"next_{name}": shape for name, shape in state.items()})
    _check(content, net)
    return content


def _check(content: bytes, net: Tracker) -> None:
    rows = np.random.default_rng(0).normal(0, 0.5, (20, 1, INPUTS.itemsize // 4)).astype(np.float32)
    expected = net(torch.from_numpy(rows), *(torch.zeros(1, *shape) for shape in STATE_SHAPES.values()))
    hop = TrackerHop(open_session(content), rows.view(INPUTS).ravel())
    for t in range(len(rows)):
        hop.run(t)
        for name, sequence in zip(OUTPUT_SHAPES, expected, strict=False):
            check_export(hop.outputs[name][t], sequence[t])
