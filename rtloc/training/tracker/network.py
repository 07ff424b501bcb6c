"""The tracker's network.

1. An LSTM reads all bands' features and follows what kind of sound is there.
2. A small network, shared by the bands, turns each band's features and the LSTM's word on it into several weights.
3. Each set of weights sums the bands' evidence into a map over the directions.
4. A small recurrent network, shared by the directions, accumulates the maps. It never learns which direction it serves,
   so it carries over to any head.
"""

from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor, nn

from rtloc.grid import BANDS, DIRECTIONS, Floats
from rtloc.localization.tracker.features import KINDS, OVERVIEW, PER_BAND, PER_HOP
from rtloc.localization.tracker.tracker_network import (
    ADVICE,
    BAND_HIDDEN,
    DIRECTION_HIDDEN,
    DIRECTION_MEMORY,
    EMBEDDING,
    MAPS,
    MEMORY,
    SETS,
)

CONTEXTS = [ADVICE * BANDS, DIRECTION_HIDDEN, DIRECTION_HIDDEN]
STATE_SHAPES = {"hidden": (MEMORY,), "cell": (MEMORY,), "directions": (DIRECTIONS, DIRECTION_MEMORY)}
# Each direction and its two neighbours. Beyond 90 degrees lies the mirror image of what is before.
AROUND = [min(abs(d + side), 2 * (DIRECTIONS - 1) - d - side) for d in range(DIRECTIONS) for side in (0, -1, 1)]


@numba.njit(nogil=True, fastmath=True)
def _leak(gates: Floats, values: Floats, states: Floats) -> None:
    for t in range(gates.shape[0]):
        for n in range(gates.shape[1]):
            states[t + 1, n] = states[t, n] + gates[t, n] * (values[t, n] - states[t, n])


@numba.njit(nogil=True, fastmath=True)
def _leak_back(gates: Floats, values: Floats, states: Floats, given: Floats, by_gate: Floats, by_value: Floats) -> None:
    carried = np.zeros(gates.shape[1], gates.dtype)
    for t in range(gates.shape[0] - 1, -1, -1):
        for n in range(gates.shape[1]):
            gradient = carried[n] + given[t, n]
            by_value[t, n] = gradient * gates[t, n]
            by_gate[t, n] = gradient * (values[t, n] - states[t, n])
            carried[n] = gradient - gradient * gates[t, n]


class LeakyMean(torch.autograd.Function):
    """state <- state + gate * (value - state) along the first of two axes. PyTorch would loop over it in Python."""

    @staticmethod
    def forward(context: Any, gates: Tensor, values: Tensor, first: Tensor) -> Tensor:
        states = gates.new_empty(len(gates) + 1, gates.shape[1])
        states[0] = first
        _leak(gates.detach().numpy(), values.detach().numpy(), states.numpy())
        context.save_for_backward(gates, values, states)
        return states[1:]

    @staticmethod
    def backward(context: Any, *given: Tensor) -> tuple[Tensor, Tensor, None]:
        by_gate, by_value = torch.empty(2, *given[0].shape, dtype=given[0].dtype)
        _leak_back(*(x.detach().numpy() for x in (*context.saved_tensors, given[0].contiguous(), by_gate, by_value)))
        return by_gate, by_value, None


class Tracker(nn.Module):
    """`rtloc.training.tracker.export` exports it for the engine."""

    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Linear(OVERVIEW, EMBEDDING)
        self.lstm = nn.LSTM(EMBEDDING, MEMORY)
        self.contexts = nn.Linear(MEMORY, sum(CONTEXTS))
        self.band_features = nn.Linear(PER_BAND, BAND_HIDDEN)
        self.band_advice = nn.Linear(ADVICE, BAND_HIDDEN, bias=False)
        self.band_weights = nn.Linear(BAND_HIDDEN, SETS, bias=False)
        self.band_bias = nn.Parameter(torch.full((BANDS, SETS), -1.0))
        self.band_mask = nn.Linear(BAND_HIDDEN, 1)
        self.look = nn.Linear(3 * MAPS, DIRECTION_HIDDEN, bias=False)
        self.look_peaks = nn.Linear(MAPS, DIRECTION_HIDDEN, bias=False)
        self.gate = nn.Linear(DIRECTION_HIDDEN, DIRECTION_MEMORY)
        self.value = nn.Linear(DIRECTION_HIDDEN, DIRECTION_MEMORY, bias=False)
        self.summarise = nn.Linear(DIRECTION_MEMORY, DIRECTION_HIDDEN, bias=False)
        self.read = nn.Linear(DIRECTION_MEMORY, DIRECTION_MEMORY, bias=False)
        self.read_summary = nn.Linear(DIRECTION_HIDDEN, DIRECTION_MEMORY)
        self.decide = nn.Linear(DIRECTION_MEMORY, 2)
        self.activity = nn.Linear(DIRECTION_HIDDEN, 1)
        with torch.no_grad():
            self.gate.bias.copy_(torch.linspace(-5, 0, DIRECTION_MEMORY))  # memories from 2 hops to 1.5 s
            self.lstm.get_parameter("bias_hh_l0")[MEMORY : 2 * MEMORY] = torch.linspace(0, 3, MEMORY)
            # A start that already sees each map's gap to its peak.
            self.look_peaks.weight.copy_(-0.7 * self.look.weight.view(-1, 3, MAPS).sum(1))

    def forward(self, inputs: Tensor, hidden: Tensor, cell: Tensor, directions: Tensor) -> tuple[Tensor, ...]:
        """Take rows of `rtloc.localization.tracker.features.INPUTS` (hops, streams, values) and each stream's state.

        Returns, as (hops * streams, ...): the logits (37, 2) of the main talker and of anyone being at each direction;
        the logit of activity; the speech mask (bands,). Then the next state.
        """
        hops, streams, _ = inputs.shape
        count, bands_end = hops * streams, PER_HOP + PER_BAND * BANDS
        per_band = inputs[..., PER_HOP:bands_end].reshape(count, PER_BAND, BANDS)
        evidence = inputs.view(count, -1)[:, bands_end:].view(count, DIRECTIONS * KINDS, BANDS)

        context, (hidden, cell) = self.lstm(self.embed(inputs[..., :OVERVIEW]).relu(), (hidden[None], cell[None]))
        advice, for_look, for_summary = self.contexts(context.flatten(0, 1)).split(CONTEXTS, 1)

        both = torch.cat([per_band.mT, advice.view(count, ADVICE, BANDS).mT], 2)
        by_band = torch.cat([self.band_features.weight, self.band_advice.weight], 1)
        bands = nn.functional.linear(both.flatten(0, 1), by_band, self.band_features.bias).relu_()
        by_hidden = torch.cat([self.band_weights.weight, self.band_mask.weight])
        bias = torch.cat([self.band_bias, self.band_mask.bias.expand(BANDS, 1)], 1)
        weights, mask = ((bands @ by_hidden.T).view(count, BANDS, -1) + bias).sigmoid().split([SETS, 1], 2)
        maps = (weights.mT.contiguous() @ evidence.mT).mT.reshape(count, DIRECTIONS, MAPS)

        near = maps.index_select(1, torch.tensor(AROUND)).view(count, DIRECTIONS, -1)
        look = (self.look(near) + (self.look_peaks(_peaks(maps)) + for_look)[:, None]).relu_()
        gates, values = self.gate(look).sigmoid().view(hops, -1), self.value(look).view(hops, -1)
        memory = LeakyMean.apply(gates, values, directions.flatten()).view(count, DIRECTIONS, -1)

        summary = (self.summarise(_peaks(memory)) + for_summary).relu()
        logits = self.decide((self.read(memory) + self.read_summary(summary)[:, None]).relu_())
        return logits, self.activity(summary)[:, 0], mask[..., 0], hidden[0], cell[0], memory[-streams:]


def _peaks(values: Tensor) -> Tensor:
    """The maximum over the directions of (count, 37, channels). Pooling has a far quicker gradient than `amax`."""
    return nn.functional.max_pool2d(values.mT[..., None], (DIRECTIONS, 1))[..., 0, 0]
