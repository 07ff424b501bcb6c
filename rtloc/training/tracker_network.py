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

from rtloc.dsp.features import PER_BAND, PER_HOP
from rtloc.grid import BANDS, DIRECTIONS, Floats

OVERVIEW = 8  # of each band's features, the first so many go to the LSTM
EMBEDDING, MEMORY = 96, 128
ADVICE = 4  # values from the LSTM for each band
BAND_HIDDEN = 24
KINDS, SETS = 3, 3  # kinds of evidence, and sets of weights for each
MAPS = KINDS * SETS
DIRECTION_HIDDEN, DIRECTION_MEMORY = 32, 24
STATE_SHAPES = {"hidden": (MEMORY,), "cell": (MEMORY,), "directions": (DIRECTIONS, DIRECTION_MEMORY)}
OUTPUTS = ("posterior", "presence", "activity", "mask", *(f"next_{name}" for name in STATE_SHAPES))
_CELL_LIMIT = 100.0  # beyond what training reaches; it keeps a cell from drifting for hours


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
    """Inputs are (hops * streams, ...), hop by hop; states are (streams, ...). Outputs are logits."""

    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Linear(OVERVIEW * BANDS + PER_HOP, EMBEDDING)
        self.lstm = nn.LSTM(EMBEDDING, MEMORY)
        self.advise = nn.Linear(MEMORY, ADVICE * BANDS)
        self.band_hidden = nn.Linear(PER_BAND + ADVICE, BAND_HIDDEN)
        self.band_weights = nn.Linear(BAND_HIDDEN, MAPS)
        self.band_bias = nn.Parameter(torch.zeros(BANDS * MAPS))
        self.band_mask = nn.Linear(BAND_HIDDEN, 1)
        self.look = nn.Linear(4 * MAPS, DIRECTION_HIDDEN, bias=False)
        self.look_context = nn.Linear(MEMORY + MAPS, DIRECTION_HIDDEN)
        self.gate = nn.Linear(DIRECTION_HIDDEN, DIRECTION_MEMORY)
        self.value = nn.Linear(DIRECTION_HIDDEN, DIRECTION_MEMORY, bias=False)
        self.summarise = nn.Linear(2 * DIRECTION_MEMORY + MEMORY, DIRECTION_HIDDEN)
        self.read = nn.Linear(DIRECTION_MEMORY, DIRECTION_MEMORY, bias=False)
        self.read_context = nn.Linear(DIRECTION_HIDDEN, DIRECTION_MEMORY)
        self.decide = nn.Linear(DIRECTION_MEMORY, 2)
        self.activity = nn.Linear(DIRECTION_HIDDEN, 1)
        with torch.no_grad():
            self.gate.bias.copy_(torch.linspace(-5, 0, DIRECTION_MEMORY))  # memories from 2 hops to 1.5 s
            self.lstm.get_parameter("bias_hh_l0")[MEMORY : 2 * MEMORY] = torch.linspace(0, 3, MEMORY)
            self.band_weights.bias.fill_(-1.5)
        # Shifts along the directions, as one matrix product. Beyond 90 degrees lies the mirror image of what is before.
        own = torch.arange(DIRECTIONS)
        around = torch.stack([own, (own - 1).abs(), DIRECTIONS - 1 - (DIRECTIONS - 2 - own).abs()], 1).flatten()
        self.around: Tensor
        self.register_buffer("around", torch.eye(DIRECTIONS)[around] - 1 / DIRECTIONS, persistent=False)

    def forward(self, per_band: Tensor, per_hop: Tensor, evidence: Tensor, *state: Tensor) -> tuple[Tensor, ...]:
        """Returns the main talker's and each direction's logits, activity, the speech mask, and the next state."""
        hidden, cell, directions = state
        count, streams = len(per_band), len(hidden)
        x = self.embed(torch.cat([per_band.flatten(1)[:, : OVERVIEW * BANDS], per_hop], 1)).relu()
        if count == streams:
            context, cell = self._lstm_step(x, hidden, cell)
            hidden = context
        else:
            context, (hidden, cell) = self.lstm(x.view(-1, streams, EMBEDDING), (hidden[None], cell[None]))
            context, hidden, cell = context.flatten(0, 1), hidden[0], cell[0]

        advice = self.advise(context).view(count, ADVICE, BANDS)
        bands = self.band_hidden(torch.cat([per_band, advice], 1).mT.reshape(count * BANDS, -1)).relu()
        weights = (self.band_weights(bands).view(count, -1) + self.band_bias).sigmoid().view(count, BANDS, KINDS, SETS)
        # Log posteriors multiply the bands, which is sharp; posteriors add them, which shows two talkers at once.
        evidence = torch.cat([evidence, evidence[:, :1].exp() * 0.3], 1)
        maps = (weights.permute(0, 2, 3, 1) @ evidence.mT).view(count, MAPS, DIRECTIONS)

        near = (maps.view(-1, DIRECTIONS) @ (0.25 * self.around.T)).view(count, MAPS, DIRECTIONS, 3)
        shares = maps.softmax(2)
        seen = torch.cat([near, 3 * shares[..., None]], 3).transpose(1, 2).reshape(count * DIRECTIONS, -1)
        overall = self.look_context(torch.cat([context, shares.amax(2)], 1))
        look = (self.look(seen).view(count, DIRECTIONS, -1) + overall[:, None]).relu().view(count * DIRECTIONS, -1)
        gates, values = self.gate(look).sigmoid(), self.value(look)
        if count == streams:
            memory = directions + gates.view(directions.shape) * (values.view(directions.shape) - directions)
            directions = memory
        else:
            flat = (count // streams, -1)
            memory = LeakyMean.apply(gates.view(flat), values.view(flat), directions.flatten())
            memory = memory.view(count, DIRECTIONS, -1)
            directions = memory[-streams:]

        peaks = nn.functional.max_pool2d(memory, (DIRECTIONS, 1))[:, 0] if self.training else memory.amax(1)
        summary = self.summarise(torch.cat([peaks, memory.mean(1), context], 1)).relu()
        read = self.read(memory.view(count * DIRECTIONS, -1)).view(count, DIRECTIONS, -1)
        read = (read + self.read_context(summary)[:, None]).relu().view(count * DIRECTIONS, -1)
        logits = self.decide(read).view(count, DIRECTIONS, 2)
        mask = self.band_mask(bands).view(count, BANDS)
        return logits[..., 0], logits[..., 1], self.activity(summary)[:, 0], mask, hidden, cell, directions

    def _lstm_step(self, x: Tensor, hidden: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
        """One hop as plain products: ONNX Runtime's own LSTM takes longer to set up than to run."""
        by_input, by_hidden, *biases = self.lstm.parameters()
        gates = nn.functional.linear(torch.cat([x, hidden], 1), torch.cat([by_input, by_hidden], 1), sum(biases))
        admit, keep, value, emit = gates.chunk(4, 1)
        cell = (keep.sigmoid() * cell + admit.sigmoid() * value.tanh()).clamp(-_CELL_LIMIT, _CELL_LIMIT)
        return emit.sigmoid() * cell.tanh(), cell


class Probabilities(nn.Module):
    """The tracker as the engine runs it: one hop, with probabilities for logits."""

    def __init__(self, tracker: Tracker) -> None:
        super().__init__()
        self.tracker = tracker

    def forward(self, per_band: Tensor, per_hop: Tensor, evidence: Tensor, *state: Tensor) -> tuple[Tensor, ...]:
        main, presence, activity, mask, *after = self.tracker(per_band, per_hop, evidence, *state)
        return main.softmax(1), presence.sigmoid(), activity.sigmoid(), mask.sigmoid(), *after
