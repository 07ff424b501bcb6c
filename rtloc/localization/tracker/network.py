"""One hop of the tracker's network. `rtloc.training.tracker.network` defines the same steps in PyTorch.

It is a kernel because it is many small steps that depend on the hop before. ONNX Runtime's cost is by the step, and it
takes over three times as long. The layers' sizes come from the model, and numba compiles the kernel for them.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rtloc.grid import BANDS, DIRECTIONS, Floats, Records
from rtloc.jit import layers
from rtloc.jit.compile import inlined, kernel, new_state, record
from rtloc.jit.layers import add, dense, dense_per_band, gated_mean, head, lstm, max_pool, padded, relu, sigmoid
from rtloc.jit.simd import load, reduce_sum, store
from rtloc.localization.tracker.features import KINDS, OVERVIEW, PER_BAND, PER_HOP
from rtloc.model.model import Model

MAIN_TALKER, PRESENCE = range(2)  # the two logits of each direction


def outputs_layout(directions: int) -> np.dtype[Any]:
    """Lay out one hop's outputs. The directions share their weights, so one network serves both grids."""
    return record(logits=(directions, 2), mask=(BANDS,), activity=np.float32)


OUTPUTS = outputs_layout(DIRECTIONS)


@dataclass(frozen=True)
class Sizes:
    """The widths of the network's layers. Training uses the defaults, and a model stores its own."""

    embedding: int = 80
    memory: int = 96  # of the LSTM
    band_context: int = 4  # values from the LSTM for each band
    band_hidden: int = 24
    weight_sets: int = 5
    direction_hidden: int = 32
    direction_memory: int = 24

    @property
    def maps(self) -> int:
        """Each set of band weights makes one map over the directions from each kind of evidence."""
        return KINDS * self.weight_sets

    @property
    def linear_layers(self) -> dict[str, tuple[int, int, bool]]:
        """Each linear layer's inputs and outputs, and whether it has a bias."""
        return {
            "embed": (OVERVIEW, self.embedding, True),
            "band_context": (self.memory, self.band_context * BANDS, True),
            "direction_context": (self.memory, self.direction_hidden, True),
            "summary_context": (self.memory, self.direction_hidden, True),
            "band_hidden": (PER_BAND + self.band_context, self.band_hidden, True),
            "band_output": (self.band_hidden, self.weight_sets + 1, False),  # the last output is the speech mask
            "neighbours": (3 * self.maps, self.direction_hidden, False),
            "map_peaks": (self.maps, self.direction_hidden, False),
            "gate": (self.direction_hidden, self.direction_memory, True),
            "value": (self.direction_hidden, self.direction_memory, False),
            "summarise": (self.direction_memory, self.direction_hidden, False),
            "read": (self.direction_memory, self.direction_memory, False),
            "read_summary": (self.direction_hidden, self.direction_memory, True),
            "direction_head": (self.direction_memory, 2, True),
            "activity_head": (self.direction_hidden, 1, True),
        }


def _sizes_of(model: Model) -> Sizes:
    try:
        sizes = model.networks["tracker"]["sizes"]
        if all(type(size) is int and size > 0 for size in sizes.values()):
            return Sizes(**sizes)
    except AttributeError, KeyError, TypeError:
        pass
    raise model.damaged("its manifest does not give the tracker's sizes")


def load_weights(model: Model) -> Records:
    """Check the size of each of the tracker's tensors, and pack them into one record for `run`."""
    sizes = _sizes_of(model)

    def tensor(name: str, *shape: int) -> Floats:
        return model.tensor(f"tracker.{name}", shape)

    gates = 4 * sizes.memory
    packed = {
        "lstm": layers.pack_lstm(
            tensor("lstm.weight_ih_l0", gates, sizes.embedding),
            tensor("lstm.weight_hh_l0", gates, sizes.memory),
            tensor("lstm.bias_ih_l0", gates) + tensor("lstm.bias_hh_l0", gates),
        ),
        "band_bias": tensor("band_bias", BANDS, sizes.weight_sets + 1).T.ravel(),
    }
    packers: dict[str, Any] = dict.fromkeys(("band_hidden", "band_output"), layers.pack_per_band)
    packers |= dict.fromkeys(("direction_head", "activity_head"), layers.pack_head)
    for name, (inputs, outputs, has_bias) in sizes.linear_layers.items():
        weight = tensor(f"{name}.weight", outputs, inputs)
        bias = tensor(f"{name}.bias", outputs) if has_bias else None
        packed[name] = packers.get(name, layers.pack_dense)(weight, bias)
    # Layers of whole vectors come first, so that each vector starts on a cache line.
    order = sorted(packed, key=lambda name: packed[name].size != padded(packed[name].size))
    return new_state(record(**{name: packed[name].shape for name in order}), **packed)


def state_layout(model: Model, directions: int = DIRECTIONS) -> np.dtype[Any]:
    """Lay out one stream's memory and the scratch for its activations. The state starts as zeros."""
    sizes = _sizes_of(model)
    lengths = {
        "overview": OVERVIEW,
        "hidden_and_embedding": padded(sizes.memory) + sizes.embedding,
        "lstm_gates": 4 * padded(sizes.memory),
        "cell": sizes.memory,
        "band_inputs": (PER_BAND + sizes.band_context) * BANDS,
        "band_hidden": sizes.band_hidden * BANDS,
        "band_weights": (sizes.weight_sets + 1) * BANDS,
        "maps": (directions + 1) * sizes.maps + padded(sizes.maps),  # with one more direction at each end
        "map_peaks": sizes.maps,
        "memory": directions * padded(sizes.direction_memory),
    }
    lengths |= dict.fromkeys(("context", "shared", "direction", "summary"), sizes.direction_hidden)
    lengths |= dict.fromkeys(("gate", "value", "memory_peaks", "shared_readout", "readout"), sizes.direction_memory)
    return record(**{name: (padded(length),) for name, length in lengths.items()})


@inlined
def _copy_inputs(inputs: Any, overview: Floats, band_inputs: Floats) -> None:
    for k in range(PER_BAND):
        store(band_inputs, k * BANDS, load(inputs.per_band, k))
    for k in range(PER_HOP):
        overview[k] = inputs.per_hop[k]
    for k in range(0, OVERVIEW - PER_HOP, BANDS):
        store(overview, PER_HOP + k, load(band_inputs, k))


@inlined
def _sum_evidence(evidence: Floats, band_weights: Floats, sets: int, directions: int, maps: Floats) -> None:
    """Sum each kind of evidence over the bands with each set of weights.

    The maps get a neighbour beyond each end: the other end on the whole circle, and a mirror image on the half circle.
    """
    count = KINDS * sets
    for d in range(directions):
        for kind in range(KINDS):
            for k in range(sets):
                total = reduce_sum(load(evidence, (d, kind)) * load(band_weights, k * BANDS))
                maps[np.uint64((d + 1) * count + kind * sets + k)] = total
    before, after = (2, directions - 1) if directions == DIRECTIONS else (directions, 1)
    for k in range(count):
        maps[k] = maps[before * count + k]
        maps[(directions + 1) * count + k] = maps[after * count + k]


@kernel
def run(weights: Records, state: Records, inputs: Records, outputs: Records, hops: int) -> None:
    """Write the first `hops` rows of `outputs` from those of `inputs`."""
    w, s = weights[0], state[0]
    hidden = s.hidden_and_embedding[: len(s.cell)]
    embedding = s.hidden_and_embedding[len(s.cell) :]
    sets = len(w.band_output) - 1
    width = len(s.gate)
    maps = KINDS * sets
    directions = len(s.memory) // width
    for t in range(hops):
        _copy_inputs(inputs[t], s.overview, s.band_inputs)

        # 1. The LSTM follows what kind of sound is there.
        dense(w.embed, s.overview, embedding)
        relu(embedding)
        lstm(w.lstm, s.hidden_and_embedding, s.lstm_gates, s.cell)

        # 2. Each band gets its weights and its speech mask.
        dense(w.band_context, hidden, s.band_inputs[PER_BAND * BANDS :])
        dense_per_band(w.band_hidden, s.band_inputs, s.band_hidden)
        relu(s.band_hidden)
        dense_per_band(w.band_output, s.band_hidden, s.band_weights)
        add(s.band_weights, w.band_bias)
        sigmoid(s.band_weights)
        store(outputs[t].mask, 0, load(s.band_weights, sets * BANDS))

        # 3. The weights sum the evidence into maps.
        _sum_evidence(inputs[t].evidence, s.band_weights, sets, directions, s.maps)

        # 4. Each direction's memory takes in the maps at that direction and at its two neighbours.
        max_pool(s.maps[maps:], directions, maps, s.map_peaks)
        dense(w.map_peaks, s.map_peaks, s.shared)
        dense(w.direction_context, hidden, s.context)
        add(s.shared, s.context)
        for d in range(directions):
            dense(w.neighbours, s.maps[d * maps :], s.direction)
            add(s.direction, s.shared)
            relu(s.direction)
            dense(w.gate, s.direction, s.gate)
            dense(w.value, s.direction, s.value)
            gated_mean(s.gate, s.value, s.memory[d * width : (d + 1) * width])

        # 5. The output heads read each memory, and a summary of all.
        max_pool(s.memory, directions, width, s.memory_peaks)
        dense(w.summarise, s.memory_peaks, s.summary)
        dense(w.summary_context, hidden, s.context)
        add(s.summary, s.context)
        relu(s.summary)
        outputs[t].activity = head(w.activity_head, s.summary, 0)
        dense(w.read_summary, s.summary, s.shared_readout)
        for d in range(directions):
            dense(w.read, s.memory[d * width :], s.readout)
            add(s.readout, s.shared_readout)
            relu(s.readout)
            for k in range(2):
                outputs[t].logits[d, k] = head(w.direction_head, s.readout, k)
