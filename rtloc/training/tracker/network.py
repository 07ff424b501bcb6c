"""The tracker's network. `rtloc.localization.tracker.network.run` takes the same steps.

The recurrent network of step 4 is shared by the directions. It never learns which direction it serves, so it carries
over to any head, and to the whole circle.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from rtloc.grid import BANDS, DIRECTIONS
from rtloc.localization.tracker.features import KINDS, OVERVIEW, PER_BAND, PER_HOP
from rtloc.localization.tracker.network import LOGITS, MEMORY_LIMIT, PRESENCE, Sizes


class State(NamedTuple):
    """What the network remembers of each stream."""

    hidden: Tensor
    cell: Tensor
    band_weights: Tensor
    memory: Tensor
    summary: Tensor
    beliefs: Tensor
    """The last hop's logits, as probabilities."""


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
        self.band_summary = linear("band_summary")
        self.band_residual = linear("band_residual")
        self.band_output = linear("band_output")
        self.band_bias = nn.Parameter(torch.tensor([-1.0] * sizes.weight_sets + [0.0]).repeat(BANDS, 1))
        self.map_peaks = linear("map_peaks")
        self.direction_context = linear("direction_context")
        self.last_summary = linear("last_summary")
        self.neighbours = linear("neighbours")
        self.recall = linear("recall")
        self.gate = linear("gate")
        self.value = linear("value")
        self.shift_head = linear("shift_head")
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
            self.shift_head.bias.fill_(-3.5)  # the memory starts nearly at rest
            self.direction_head.bias.fill_(-2.5)  # most directions hold nobody

    def fresh_state(self, streams: int, directions: int = DIRECTIONS) -> State:
        """Make the state of streams that have had no input."""
        sizes = self.sizes
        shapes = (
            *[(sizes.memory,)] * 2,
            (BANDS, sizes.weight_sets + 1),
            (directions, sizes.direction_memory),
            (sizes.direction_hidden,),
            (directions, LOGITS),
        )
        return State(*(self.band_bias.new_zeros(streams, *shape) for shape in shapes))

    def forward(self, inputs: Tensor, state: State) -> tuple[Outputs, State]:
        """Run on rows of `rtloc.localization.tracker.features.INPUTS`, given as (hops, streams, values)."""
        hops, streams, _ = inputs.shape
        directions = state.memory.shape[1]
        _, per_band, evidence = inputs.split([PER_HOP, PER_BAND * BANDS, directions * KINDS * BANDS], 2)

        # 1. The LSTM follows what kind of sound is there. It takes no feedback, so it runs on all hops at once.
        embedding = self.embed(inputs[..., :OVERVIEW]).relu()
        hidden, (last_hidden, last_cell) = self.lstm(embedding, (state.hidden[None], state.cell[None]))
        state = state._replace(hidden=last_hidden[0], cell=last_cell[0])
        band_inputs = torch.cat([per_band, self.band_context(hidden)], 2).view(hops, streams, -1, BANDS).mT.contiguous()
        contexts = self.direction_context(hidden), self.summary_context(hidden)

        rows = _neighbour_rows(directions, inputs.device)
        results = []
        for hop in zip(evidence.contiguous(), band_inputs, *contexts, strict=True):
            logits, state = self.hop(*hop, rows, state)
            results.append((logits, state.summary, state.band_weights))
        logits, summaries, band_weights = (torch.cat(each) for each in zip(*results, strict=True))
        return Outputs(logits, self.activity_head(summaries)[:, 0], band_weights[..., -1]), state

    def hop(
        self,
        evidence: Tensor,
        band_inputs: Tensor,
        direction_context: Tensor,
        summary_context: Tensor,
        rows: Tensor,
        state: State,
    ) -> tuple[Tensor, State]:
        """Take the steps that depend on the last hop's outputs. Returns the logits and the next state."""
        streams, directions, _ = state.memory.shape

        # 2. Each band gets its weights and its speech mask, also from how it agrees with the last hop's beliefs.
        agreement = evidence.view(streams, directions, -1).mT @ state.beliefs
        agreement = agreement.view(streams, KINDS, BANDS, LOGITS).transpose(1, 2).flatten(2)
        band_hidden = self.band_hidden(torch.cat([band_inputs, agreement, state.band_weights], 2)).relu()
        band_shared = self.band_summary(torch.cat([band_hidden.mean(1), state.summary], 1))
        band_hidden = band_hidden + (self.band_residual(band_hidden) + band_shared[:, None]).relu()
        band_weights = (self.band_output(band_hidden) + self.band_bias).sigmoid()

        # 3. The weights sum the evidence into maps.
        maps = evidence.view(streams, -1, BANDS) @ band_weights[..., :-1]
        maps = torch.cat([maps.view(streams, directions, -1), state.beliefs], 2)

        # 4. Each direction's memory moves sideways, and takes in the maps at that direction and at its two neighbours.
        shared = self.map_peaks(maps.max(1).values) + direction_context + self.last_summary(state.summary)
        nearby_maps = maps.index_select(1, rows).view(streams, directions, -1)
        direction = (self.neighbours(nearby_maps) + shared[:, None] + self.recall(state.memory)).relu()
        before, memory, after = state.memory.index_select(1, rows).view(streams, directions, 3, -1).unbind(2)
        from_before, from_after = (0.5 * self.shift_head(direction).sigmoid()).split(1, 2)
        memory = memory + (before - memory) * from_before + (after - memory) * from_after
        memory = memory.lerp(self.value(direction).clamp(-MEMORY_LIMIT, MEMORY_LIMIT), self.gate(direction).sigmoid())

        # 5. The output heads read each memory, and a summary of all.
        summary = (self.summarise(memory.max(1).values) + summary_context).relu()
        logits = self.direction_head((self.read(memory) + self.read_summary(summary)[:, None]).relu())
        main, others = logits.tensor_split([PRESENCE], 2)
        beliefs = torch.cat([main.softmax(1), others.sigmoid()], 2)
        return logits, State(state.hidden, state.cell, band_weights, memory, summary, beliefs)


def _neighbour_rows(directions: int, device: torch.device) -> Tensor:
    """List each direction between its two neighbours. On the half circle, those beyond 90 degrees are mirrored."""
    rows = (torch.arange(directions, device=device)[:, None] + torch.arange(-1, 2, device=device)).flatten()
    return torch.minimum(rows.abs(), 2 * (directions - 1) - rows) if directions == DIRECTIONS else rows % directions
