"""The kernels' layers against their equations, at sizes that do and do not fill whole vectors."""

import numba
import numpy as np
import pytest
from scipy.special import expit

from rtloc.jit import layers

SIZES = [(1, 1), (2, 33), (3, 32), (45, 70), (64, 5)]
dense, dense_per_band, head, lstm, gated_mean, max_pool = (
    numba.njit(getattr(layers, name).py_func)
    for name in ("dense", "dense_per_band", "head", "lstm", "gated_mean", "max_pool")
)


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def padded(values):
    return np.pad(values, (0, -len(values) % 32)).astype(np.float32)


@pytest.mark.parametrize(("inputs", "outputs"), SIZES)
def test_dense_layers_are_affine_maps(inputs, outputs):
    weight, bias, x = normal(outputs, inputs), normal(outputs), normal(inputs, 32)
    expected = weight @ x + bias[:, None]
    out = padded(np.zeros(outputs))
    dense(layers.pack_dense(weight, bias).copy(), x[:, 0].copy(), out)
    np.testing.assert_allclose(out, padded(expected[:, 0]), atol=1e-5)
    heads = [head(layers.pack_head(weight, bias), padded(x[:, 0]), k) for k in range(outputs)]
    np.testing.assert_allclose(heads, expected[:, 0], atol=1e-5)
    out = np.zeros(outputs * 32, np.float32)
    dense_per_band(layers.pack_per_band(weight, bias), x.ravel(), out)
    np.testing.assert_allclose(out.reshape(outputs, 32), expected, atol=1e-5)


@pytest.mark.parametrize(("inputs", "size"), SIZES)
def test_lstm_follows_its_equations(inputs, size):
    by_input, by_hidden, bias = 0.3 * normal(4 * size, inputs), 0.2 * normal(4 * size, size)[::-1], normal(4 * size)
    layer, width = layers.pack_lstm(by_input, by_hidden, bias).copy(), layers.padded(size)
    state, gates, cells = (np.zeros(length, np.float32) for length in (width + inputs, 4 * width, width))
    hidden = cell = np.zeros(size)
    for x in normal(10, inputs):
        input_gate, forget, update, output = (by_input @ x + by_hidden @ hidden + bias).reshape(4, size)
        cell = expit(forget) * cell + expit(input_gate) * np.tanh(update)
        hidden = expit(output) * np.tanh(cell)
        state[width:] = x
        lstm(layer, state, gates, cells)
        np.testing.assert_allclose(state[:size], hidden, atol=1e-4)


def test_gated_mean_and_max_pool_follow_their_equations():
    logits, values, state = normal(3, 64)
    expected = state + expit(logits) * (values - state)
    gated_mean(logits, values, state)
    np.testing.assert_allclose(state, expected, atol=1e-5)
    rows, out = normal(7, 40), np.zeros(64, np.float32)
    max_pool(np.pad(rows.ravel(), (0, 24)), 7, 40, out)
    np.testing.assert_array_equal(out[:40], rows.max(axis=0))
