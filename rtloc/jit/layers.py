"""Layers of a neural network for kernels, of any size.

Each layer has a function that packs PyTorch's tensors for it, and a subkernel that runs it. Activations are
one-dimensional float32 arrays whose length is `padded` to whole SIMD vectors.
"""

import numpy as np

from rtloc.grid import Floats
from rtloc.jit.compile import inlined, subkernel
from rtloc.jit.simd import WIDTH, Vector, broadcast, ema_update, exp, load, maximum, minimum, reduce_sum, store

# Some LSTM cells count hops. Without a limit, they would grow for hours and take as long to come back.
_CELL_LIMIT = 500.0
_ABOVE_SUBNORMAL = 1e-12  # added to a state that decays, since subnormal numbers are slow


def padded(size: int) -> int:
    """Round a size up to whole vectors."""
    return size + -size % WIDTH


def _pad(array: Floats, axis: int) -> Floats:
    result = np.zeros((*array.shape[:axis], padded(array.shape[axis]), *array.shape[axis + 1 :]), np.float32)
    result[tuple(map(slice, array.shape))] = array
    return result


def pack_per_band(weight: Floats, bias: Floats | None = None) -> Floats:
    """Pack `weight` (outputs, inputs) and `bias` for `dense_per_band`: for each output, its bias and its weights."""
    return np.column_stack([np.zeros(len(weight), np.float32) if bias is None else bias, weight])


def pack_dense(weight: Floats, bias: Floats | None = None) -> Floats:
    """Pack `weight` and `bias` for `dense`: for every 32 outputs, a vector of biases, then a vector for each input."""
    return _pad(pack_per_band(weight, bias), 0).reshape(-1, WIDTH, 1 + weight.shape[1]).swapaxes(1, 2)


def pack_head(weight: Floats, bias: Floats) -> Floats:
    """Pack `weight` and `bias` for `head`: for each output, its padded weights and then its bias."""
    return np.column_stack([_pad(weight, 1), _pad(bias[:, None], 1)])


def pack_lstm(input_weight: Floats, hidden_weight: Floats, bias: Floats) -> Floats:
    """Pack the tensors of `torch.nn.LSTM` for `lstm`, with the sum of its two biases."""
    size = hidden_weight.shape[1]
    gates = np.column_stack([bias, _pad(hidden_weight, 1), input_weight]).reshape(4, size, -1)
    gates[2] *= 2  # the third gate takes tanh(x), which is 2 sigmoid(2 x) - 1
    rows = _pad(gates, 1).reshape(4 * padded(size), -1)
    return pack_dense(rows[:, 1:], rows[:, 0])


@inlined
def dense(layer: Floats, x: Floats, out: Floats) -> None:
    """out = weight @ x + bias."""
    inputs = layer.shape[1] - 1
    for block in range(len(layer)):
        # Two sums keep two multipliers busy. They start with the first pair of inputs, and with an odd last one.
        even, odd = load(layer, (block, 0)) + load(layer, (block, 1)) * x[0], broadcast(0.0)
        if inputs > 1:
            odd += load(layer, (block, 2)) * x[1]
            if inputs % 2:
                odd += load(layer, (block, inputs)) * x[np.uint64(inputs - 1)]
        for k in range(2, inputs - 1, 2):
            even += load(layer, (block, 1 + k)) * x[np.uint64(k)]
            odd += load(layer, (block, 2 + k)) * x[np.uint64(k + 1)]
        store(out, block * WIDTH, even + odd)


@inlined
def dense_per_band(layer: Floats, x: Floats, out: Floats) -> None:
    """Apply one dense layer to each of the 32 bands. Each input and each output is a vector over the bands."""
    inputs = layer.shape[1] - 1
    for output in range(len(layer)):
        even, odd = broadcast(layer[output, 0]), broadcast(0.0)
        for k in range(0, inputs - 1, 2):
            even += load(x, k * WIDTH) * layer[output, np.uint64(1 + k)]
            odd += load(x, (k + 1) * WIDTH) * layer[output, np.uint64(2 + k)]
        if inputs % 2:
            even += load(x, (inputs - 1) * WIDTH) * layer[output, inputs]
        store(out, output * WIDTH, even + odd)


@inlined
def head(layer: Floats, x: Floats, output: int) -> float:
    """Compute one output of a dense layer. That is quicker than `dense` where a layer has very few outputs."""
    inputs = layer.shape[1] - WIDTH
    total = reduce_sum(load(x, 0) * load(layer, (output, 0))) + layer[output, inputs]
    for k in range(WIDTH, inputs, WIDTH):
        total += reduce_sum(load(x, k) * load(layer, (output, k)))
    return total


@inlined
def add(x: Floats, other: Floats) -> None:
    """x += other."""
    for k in range(0, len(x), WIDTH):
        store(x, k, load(x, k) + load(other, k))


@inlined
def copy(x: Floats, out: Floats) -> None:
    """Write x to the start of out."""
    for k in range(0, len(x), WIDTH):
        store(out, k, load(x, k))


@inlined
def clip(x: Floats, limit: float) -> None:
    """x = min(max(x, -limit), limit)."""
    for k in range(0, len(x), WIDTH):
        store(x, k, minimum(maximum(load(x, k), -limit), limit))


@subkernel
def logistic(logit: float) -> float:
    """Return the probability that has these log odds. `sigmoid` does the same for a whole array."""
    return 1 / (1 + np.exp(-logit if logit > -40 else 40.0))


@inlined
def relu(x: Floats) -> None:
    """x = max(x, 0)."""
    for k in range(0, len(x), WIDTH):
        store(x, k, maximum(load(x, k), 0.0))


@inlined
def _sigmoid(x: Vector) -> Vector:
    return 1.0 / (1.0 + exp(minimum(maximum(0.0 - x, -25.0), 25.0)))


@inlined
def sigmoid(x: Floats) -> None:
    """x = 1 / (1 + exp(-x))."""
    for k in range(0, len(x), WIDTH):
        store(x, k, _sigmoid(load(x, k)))


@inlined
def lstm(layer: Floats, hidden_and_input: Floats, gates: Floats, cell: Floats) -> None:
    """Take one step of an LSTM (Hochreiter and Schmidhuber 1997), with its gates in PyTorch's order.

    `hidden_and_input` is the hidden state, which is updated, and then the input. `gates` is scratch, four times as
    long as `cell`.
    """
    dense(layer, hidden_and_input, gates)
    sigmoid(gates)
    size = len(cell)
    for k in range(0, size, WIDTH):
        update = load(gates, k) * (2.0 * load(gates, 2 * size + k) - 1.0)
        value = load(gates, size + k) * load(cell, k) + update + _ABOVE_SUBNORMAL
        value = minimum(maximum(value, -_CELL_LIMIT), _CELL_LIMIT)
        store(cell, k, value)
        store(hidden_and_input, k, load(gates, 3 * size + k) * (2.0 * _sigmoid(2.0 * value) - 1.0))


@inlined
def gated_mean(gate_logits: Floats, values: Floats, state: Floats) -> None:
    """state += sigmoid(gate_logits) * (values - state)."""
    for k in range(0, len(state), WIDTH):
        ema_update(state, k, load(values, k) + _ABOVE_SUBNORMAL, _sigmoid(load(gate_logits, k)))


@inlined
def max_pool(x: Floats, rows: int, stride: int, out: Floats) -> None:
    """Write the maximum over `rows` rows of `x`, which start `stride` values apart, to `out`."""
    for k in range(0, len(out), WIDTH):
        highest = load(x, k)
        for row in range(1, rows):
            highest = maximum(highest, load(x, row * stride + k))
        store(out, k, highest)
