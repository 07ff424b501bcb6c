"""One hop of the tracker's network, which `rtloc.training.tracker.network` defines, trains and exports.

It is a kernel because it is many small steps that depend on the hop before: in ONNX Runtime, whose cost is by the step,
the same hop takes over three times as long. All weights lie in one table whose rows are vectors.
"""

from itertools import accumulate
from typing import Any

import numpy as np

from rtloc.grid import BANDS, DIRECTIONS, Floats, Records
from rtloc.jit.compile import kernel, part, record
from rtloc.jit.simd import WIDTH, Vector, broadcast, ema_update, exp, load, maximum, minimum, reduce_sum, store
from rtloc.localization.tracker.features import KINDS, OVERVIEW, PER_BAND, PER_HOP

EMBEDDING, MEMORY = 80, 96
ADVICE = 4  # values from the LSTM for each band
BAND_HIDDEN = 24
SETS = 5  # of weights
MAPS = KINDS * SETS
DIRECTION_HIDDEN, DIRECTION_MEMORY = 32, 24
_CELL_LIMIT = 500.0  # some cells count hops. Unchecked they would grow for hours, and take as long to come back

# Each layer's inputs and outputs. For every 32 outputs, the table has a row of biases and then a row for each input.
LAYERS = {
    "embed": (OVERVIEW, EMBEDDING),
    "lstm": (MEMORY + EMBEDDING, 4 * MEMORY),
    "contexts": (MEMORY, ADVICE * BANDS + 2 * DIRECTION_HIDDEN),
    "band_hidden": (PER_BAND + ADVICE, BAND_HIDDEN),
    "band_weights": (BAND_HIDDEN, SETS + 1),  # and the mask
    "band_biases": (SETS + 1, BANDS),
    "look": (3 * MAPS, DIRECTION_HIDDEN),
    "look_peaks": (MAPS, DIRECTION_HIDDEN),
    "gate": (DIRECTION_HIDDEN, DIRECTION_MEMORY),
    "value": (DIRECTION_HIDDEN, DIRECTION_MEMORY),
    "summarise": (DIRECTION_MEMORY, DIRECTION_HIDDEN),
    "read_summary": (DIRECTION_HIDDEN, DIRECTION_MEMORY),
    "read": (DIRECTION_MEMORY, DIRECTION_MEMORY),
    "verdicts": (3, WIDTH),  # a row of weights for each logit and for activity; their biases start the first row
}
(
    _EMBED, _LSTM, _CONTEXTS, _BAND_HIDDEN, _BAND_WEIGHTS, _BAND_BIASES, _LOOK, _LOOK_PEAKS, _GATE, _VALUE, _SUMMARISE,
    _READ_SUMMARY, _READ, _VERDICTS, ROWS,
) = accumulate(((inputs + 1) * -(-outputs // WIDTH) for inputs, outputs in LAYERS.values()), initial=0)  # fmt: skip

# The network's values lie in one array, so that one compiled product serves every layer.
_SIZES = [MEMORY, 3 * WIDTH, MEMORY, OVERVIEW, 4 * MEMORY, LAYERS["contexts"][1], (PER_BAND + ADVICE) * WIDTH]
_SIZES += [BAND_HIDDEN * WIDTH, SETS * WIDTH, (DIRECTIONS + 2) * MAPS + WIDTH, WIDTH, DIRECTIONS * WIDTH]
(
    _HIDDEN, _EMBEDDED, _CELL, _OVERVIEW, _GATES, _CONTEXT, _BANDS, _UNITS, _SETS, _MAPS, _SPARE, _DIRECTIONS,
    STATE_SIZE,
) = accumulate((size + -size % WIDTH for size in _SIZES), initial=0)  # fmt: skip
OUTPUTS = record(logits=(DIRECTIONS, 2), mask=(BANDS,), activity=np.float32)


@part
def _layer(weights: Floats, row: int, x: Floats, at: int, count: int) -> Vector:
    """32 outputs for the `count` inputs from `x[at]` on."""
    even, odd = load(weights, row), load(weights, row + count) * (x[np.uint64(at + count - 1)] * (count % 2))
    for k in range(0, count - 1, 2):
        even += load(weights, row + 1 + k) * x[np.uint64(at + k)]
        odd += load(weights, row + 2 + k) * x[np.uint64(at + k + 1)]
    return even + odd


@part
def _across_bands(weights: Floats, row: int, output: int, x: Floats, at: int, count: int) -> Vector:
    """One output of a layer that all bands share, for `count` inputs that each have a lane a band."""
    even, odd = broadcast(weights[row, output]), broadcast(0.0)
    for k in range(0, count, 2):
        even += load(x, at + k * WIDTH) * weights[np.uint64(row + 1 + k), output]
        odd += load(x, at + (k + 1) * WIDTH) * weights[np.uint64(row + 2 + k), output]
    return even + odd


@part
def _sigmoid(x: Vector) -> Vector:
    return 1.0 / (1.0 + exp(minimum(maximum(0.0 - x, -25.0), 25.0)))


@part
def _remember(w: Floats, x: Floats) -> None:
    """The LSTM, and its word to the later layers."""
    for block in range(3):
        store(
            x,
            _EMBEDDED + block * WIDTH,
            maximum(_layer(w, _EMBED + block * (OVERVIEW + 1), x, _OVERVIEW, OVERVIEW), 0.0),
        )
    for block in range(4 * MEMORY // WIDTH):
        gate = _layer(w, _LSTM + block * (MEMORY + EMBEDDING + 1), x, _HIDDEN, MEMORY + EMBEDDING)
        store(x, _GATES + block * WIDTH, _sigmoid(gate))
    # tanh(x) is 2 sigmoid(2x) - 1, so the export doubles the weights of the third gate, the new value.
    for k in range(0, MEMORY, WIDTH):
        news = load(x, _GATES + k) * (2.0 * load(x, _GATES + 2 * MEMORY + k) - 1.0)
        cell = minimum(
            maximum(load(x, _GATES + MEMORY + k) * load(x, _CELL + k) + news + 1e-12, -_CELL_LIMIT), _CELL_LIMIT
        )
        store(x, _CELL + k, cell)
        store(x, _HIDDEN + k, load(x, _GATES + 3 * MEMORY + k) * (2.0 * _sigmoid(2.0 * cell) - 1.0))
    for block in range(ADVICE + 2):
        store(x, _CONTEXT + block * WIDTH, _layer(w, _CONTEXTS + block * (MEMORY + 1), x, _HIDDEN, MEMORY))


@part
def _map(w: Floats, x: Floats, evidence: Floats, mask: Floats) -> None:
    """Weigh the bands, and sum their evidence into the maps. Beyond 90 degrees, the maps are mirrored."""
    for unit in range(BAND_HIDDEN):
        store(
            x, _UNITS + unit * WIDTH, maximum(_across_bands(w, _BAND_HIDDEN, unit, x, _BANDS, PER_BAND + ADVICE), 0.0)
        )
    for k in range(SETS + 1):
        store(
            mask,
            0,
            _sigmoid(_across_bands(w, _BAND_WEIGHTS, k, x, _UNITS, BAND_HIDDEN) + load(w, _BAND_BIASES + 1 + k)),
        )
        if k < SETS:
            store(x, _SETS + k * WIDTH, load(mask, 0))
    for d in range(DIRECTIONS):
        for kind in range(KINDS):
            for k in range(SETS):
                x[_MAPS + (d + 1) * MAPS + kind * SETS + k] = reduce_sum(
                    load(evidence, (d, kind)) * load(x, _SETS + k * WIDTH)
                )
    for k in range(MAPS):
        x[_MAPS + k] = x[_MAPS + 2 * MAPS + k]
        x[_MAPS + (DIRECTIONS + 1) * MAPS + k] = x[_MAPS + (DIRECTIONS - 1) * MAPS + k]


@part
def _highest(x: Floats, at: int, stride: int) -> None:
    """Put the maximum over the directions in the spare vector."""
    highest = load(x, at)
    for d in range(1, DIRECTIONS):
        highest = maximum(highest, load(x, at + d * stride))
    store(x, _SPARE, highest)


@part
def _accumulate(w: Floats, x: Floats, out: Any) -> None:
    """The recurrent network that all directions share."""
    _highest(x, _MAPS + MAPS, MAPS)
    shared = _layer(w, _LOOK_PEAKS, x, _SPARE, MAPS) + load(x, _CONTEXT + ADVICE * WIDTH)
    for d in range(DIRECTIONS):
        store(x, _SPARE, maximum(_layer(w, _LOOK, x, _MAPS + d * MAPS, 3 * MAPS) + shared, 0.0))
        gate, value = _layer(w, _GATE, x, _SPARE, DIRECTION_HIDDEN), _layer(w, _VALUE, x, _SPARE, DIRECTION_HIDDEN)
        ema_update(x, _DIRECTIONS + d * WIDTH, value + 1e-12, _sigmoid(gate))
    _highest(x, _DIRECTIONS, WIDTH)
    summary = maximum(
        _layer(w, _SUMMARISE, x, _SPARE, DIRECTION_MEMORY) + load(x, _CONTEXT + (ADVICE + 1) * WIDTH), 0.0
    )
    out.activity = reduce_sum(summary * load(w, _VERDICTS + 3)) + w[_VERDICTS, 2]
    store(x, _SPARE, summary)
    shared = _layer(w, _READ_SUMMARY, x, _SPARE, DIRECTION_HIDDEN)
    for d in range(DIRECTIONS):
        read = maximum(_layer(w, _READ, x, _DIRECTIONS + d * WIDTH, DIRECTION_MEMORY) + shared, 0.0)
        for k in range(2):
            out.logits[d, k] = reduce_sum(read * load(w, _VERDICTS + 1 + k)) + w[_VERDICTS, k]


@kernel
def run(weights: Floats, x: Floats, inputs: Records, outputs: Records, hops: int) -> None:
    """Write the first `hops` rows of `outputs` from those of `inputs`. `x` is the state, which starts as zeros."""
    for t in range(hops):
        for k in range(PER_HOP):
            x[_OVERVIEW + k] = inputs[t].per_hop[k]
        for k in range(PER_BAND):
            store(x, _BANDS + k * WIDTH, load(inputs[t].per_band, k))
        for k in range(0, OVERVIEW - PER_HOP, WIDTH):
            store(x, _OVERVIEW + PER_HOP + k, load(x, _BANDS + k))
        _remember(weights, x)
        for k in range(0, ADVICE * WIDTH, WIDTH):
            store(x, _BANDS + PER_BAND * WIDTH + k, load(x, _CONTEXT + k))
        _map(weights, x, inputs[t].evidence, outputs[t].mask)
        _accumulate(weights, x, outputs[t])
