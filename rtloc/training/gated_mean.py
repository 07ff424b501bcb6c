"""A gated running mean along time, which is the recurrence of the aid's network."""

from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from rtloc.grid import Floats


@numba.njit(nogil=True, fastmath=True)
def _forward(gates: Floats, values: Floats, states: Floats) -> None:
    for t in range(gates.shape[0]):
        for n in range(gates.shape[1]):
            states[t + 1, n] = states[t, n] + gates[t, n] * (values[t, n] - states[t, n])


@numba.njit(nogil=True, fastmath=True)
def _backward(
    gates: Floats, values: Floats, states: Floats, by_state: Floats, by_gate: Floats, by_value: Floats
) -> None:
    """Turn the gradient with respect to the states into the gradients with respect to the gates and the values."""
    carried = np.zeros(gates.shape[1], gates.dtype)
    for t in range(gates.shape[0] - 1, -1, -1):
        for n in range(gates.shape[1]):
            gradient = carried[n] + by_state[t, n]
            by_value[t, n] = gradient * gates[t, n]
            by_gate[t, n] = gradient * (values[t, n] - states[t, n])
            carried[n] = gradient - gradient * gates[t, n]


class _CompiledGatedMean(torch.autograd.Function):
    """On the CPU, a compiled loop is several times quicker than `scanned_gated_mean`."""

    @staticmethod
    def forward(context: Any, gates: Tensor, values: Tensor, first: Tensor) -> Tensor:
        states = gates.new_empty(len(gates) + 1, gates.shape[1])
        states[0] = first
        _forward(gates.detach().numpy(), values.detach().numpy(), states.numpy())
        context.save_for_backward(gates, values, states)
        return states[1:]

    @staticmethod
    def backward(context: Any, *by_state: Tensor) -> tuple[Tensor, Tensor, None]:
        by_gate, by_value = torch.empty(2, *by_state[0].shape, dtype=by_state[0].dtype)
        _backward(*(x.detach().numpy() for x in (*context.saved_tensors, by_state[0].contiguous(), by_gate, by_value)))
        return by_gate, by_value, None


def scanned_gated_mean(gates: Tensor, values: Tensor, first: Tensor) -> Tensor:
    """Compute `gated_mean` on any device, as a parallel prefix scan (Hillis and Steele 1986)."""
    # Each hop's state is `total`, plus `decay` times the state `span` hops before.
    decay = 1 - gates
    total = gates * values
    span = 1
    while span < len(gates):
        total = torch.cat([total[:span], total[span:] + decay[span:] * total[:-span]])
        decay = torch.cat([decay[:span], decay[span:] * decay[:-span]])
        span *= 2
    return total + decay * first


def gated_mean(gates: Tensor, values: Tensor, first: Tensor) -> Tensor:
    """Return the states of the recurrence `state += gate * (value - state)`.

    `first` (...) is the initial state. `gates`, `values` and the result are (hops, ...).
    """
    run = _CompiledGatedMean.apply if gates.device.type == "cpu" else scanned_gated_mean
    return run(gates.flatten(1), values.flatten(1), first.flatten()).view(gates.shape)
