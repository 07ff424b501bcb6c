"""The tracker's network. `rtloc.localization.tracker.network.run` takes the same steps, one hop at a time.

The recurrent network of step 4 is shared by the directions. It never learns which direction it serves, so it carries
over to any head.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from rtloc.grid import BANDS, DIRECTIONS
from rtloc.localization.tracker.features import KINDS, OVERVIEW, PER_BAND, PER_HOP
from rtloc.localization.tracker.network import Sizes
from rtloc.training.gated_mean import gated_mean


class State(NamedTuple):
    """What the network remembers of each stream."""

    hidden: Tensor
    cell: Tensor
    memory: Tensor


class Outputs(NamedTuple):
    """The fields of `rtloc.localization.tracker.network.OUTPUTS`, each as (hops * streams, ...)."""

    logits: Tensor
    activity: Tensor
    mask: Tensor


class TrackerNetwork(nn.Module):
    """The tracker's network. Its parameters have the names of the tensors in a model."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.sizes = sizes

        def linear(name: str) -> nn.Linear:
            return nn.Linear(*sizes.linear_layers[name])

        self.embed = linear("embed")
        self.lstm = nn.LSTM(sizes.embedding, sizes.memory)
        self.band_context = linear("band_context")
        self.band_hidden = linear("band_hidden")
        self.band_output = linear("band_output")
        self.band_bias = nn.Parameter(torch.tensor([-1.0] * sizes.weight_sets + [0.0]).repeat(BANDS, 1))
        self.map_peaks = linear("map_peaks")
        self.direction_context = linear("direction_context")
        self.neighbours = linear("neighbours")
        self.gate = linear("gate")
        self.value = linear("value")
        self.summarise = linear("summarise")
        self.summary_context = linear("summary_context")
        self.activity_head = linear("activity_head")
        self.read_summary = linear("read_summary")
        self.read = linear("read")
        self.direction_head = linear("direction_head")
        with torch.no_grad():
            self.gate.bias.copy_(torch.linspace(-5, 0, sizes.direction_memory))  # time constants from 1.5 s to 2 hops
            forget_gate = self.lstm.get_parameter("bias_hh_l0")[sizes.memory : 2 * sizes.memory]
            forget_gate.copy_(torch.linspace(0, 3, sizes.memory))
            # With these initial weights, each direction sees how far each map is below its peak.
            self.map_peaks.weight.copy_(-0.7 * self.neighbours.weight.view(-1, 3, sizes.maps).sum(1))

    def fresh_state(self, streams: int) -> State:
        """Make the state of streams that have had no input."""
        shapes = (self.sizes.memory,), (self.sizes.memory,), (DIRECTIONS, self.sizes.direction_memory)
        return State(*(self.band_bias.new_zeros(streams, *shape) for shape in shapes))

    def forward(self, inputs: Tensor, state: State) -> tuple[Outputs, State]:
        """Run on rows of `rtloc.localization.tracker.features.INPUTS`, given as (hops, streams, values)."""
        hops, streams, _ = inputs.shape
        count = hops * streams
        sets = self.sizes.weight_sets
        _, per_band, evidence = inputs.view(count, -1).split([PER_HOP, PER_BAND * BANDS, DIRECTIONS * KINDS * BANDS], 1)

        # 1. The LSTM follows what kind of sound is there.
        embedding = self.embed(inputs[..., :OVERVIEW]).relu()
        hidden, (last_hidden, last_cell) = self.lstm(embedding, (state.hidden[None], state.cell[None]))
        hidden = hidden.flatten(0, 1)

        # 2. Each band gets its weights and its speech mask.
        band_inputs = torch.cat([per_band, self.band_context(hidden)], 1).view(count, -1, BANDS)
        band_hidden = self.band_hidden(band_inputs.mT.contiguous()).relu()
        band_weights = (self.band_output(band_hidden) + self.band_bias).sigmoid()
        mask = band_weights[..., sets]

        # 3. The weights sum the evidence into maps.
        maps = _sum_evidence(evidence.view(count, -1, BANDS), band_weights[..., :sets])

        # 4. Each direction's memory takes in the maps at that direction and at its two neighbours.
        shared = self.map_peaks(_max_pool(maps)) + self.direction_context(hidden)
        direction = (self.neighbours(_with_neighbours(maps)) + shared[:, None]).relu_()
        gate = self.gate(direction).sigmoid().view(hops, -1)
        value = self.value(direction).view(hops, -1)
        memory = gated_mean(gate, value, state.memory).view(count, DIRECTIONS, -1)

        # 5. The output heads read each memory, and a summary of all.
        summary = (self.summarise(_max_pool(memory)) + self.summary_context(hidden)).relu()
        activity = self.activity_head(summary)[:, 0]
        readout = (self.read(memory) + self.read_summary(summary)[:, None]).relu_()
        logits = self.direction_head(readout)
        return Outputs(logits, activity, mask), State(last_hidden[0], last_cell[0], memory[-streams:])


def _sum_evidence(evidence: Tensor, weights: Tensor) -> Tensor:
    """Make the maps (count, 37, maps) from `evidence` (count, 37 * kinds, bands) and `weights` (count, bands, sets)."""
    return (weights.mT.contiguous() @ evidence.mT).mT.reshape(len(evidence), DIRECTIONS, -1)


def _with_neighbours(maps: Tensor) -> Tensor:
    """Put each direction's maps between those of its neighbours. Beyond 90 degrees, the maps are mirrored."""
    rows = [min(abs(d + side), 2 * (DIRECTIONS - 1) - d - side) for d in range(DIRECTIONS) for side in (-1, 0, 1)]
    return maps.index_select(1, torch.tensor(rows, device=maps.device)).view(len(maps), DIRECTIONS, -1)


def _max_pool(values: Tensor) -> Tensor:
    """Take the maximum over the directions of (count, 37, channels). Pooling has a far quicker gradient than `amax`."""
    return nn.functional.max_pool2d(values.mT[..., None], (DIRECTIONS, 1))[..., 0, 0]
