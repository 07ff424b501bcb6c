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
from rtloc.jit.layers import (
    add,
    clip,
    copy,
    dense,
    dense_per_band,
    gated_mean,
    head,
    logistic,
    lstm,
    max_pool,
    padded,
    relu,
    sigmoid,
)
from rtloc.jit.simd import WIDTH, broadcast, load, maximum, reduce_sum, store
from rtloc.localization.tracker.features import KINDS, OVERVIEW, PER_BAND, PER_HOP
from rtloc.model.model import Model

# The logits of each direction: the main talker is there; someone talks there; someone who talked lately is there.
LOGITS = 3
MAIN_TALKER, PRESENCE, RECENT_PRESENCE = range(LOGITS)
MEMORY_LIMIT = 30.0  # of a direction's memory, which could otherwise grow without end through its own feedback
_CERTAIN = 20.0  # the logit of recent presence, from a network that does not give it


def outputs_layout(directions: int) -> np.dtype[Any]:
    """Lay out one hop's outputs. The directions share their weights, so one network serves both grids."""
    return record(logits=(directions, LOGITS), mask=(BANDS,), activity=np.float32)


OUTPUTS = outputs_layout(DIRECTIONS)


@dataclass(frozen=True)
class Sizes:
    """The widths of the network's layers. Training uses the defaults, and a model stores its own."""

    embedding: int = 96
    memory: int = 128  # of the LSTM
    band_context: int = 4  # values from the LSTM for each band
    band_hidden: int = 40
    weight_sets: int = 7
    direction_hidden: int = 32
    direction_memory: int = 32
    feedback: int = LOGITS
    """How many of each direction's outputs the next hop reads. With 0, the network also lacks the `feedback_layers`."""

    @property
    def maps(self) -> int:
        """Each set of band weights makes a map over the directions from each kind of evidence. So does each belief."""
        return KINDS * self.weight_sets + self.feedback

    @property
    def band_feedback(self) -> int:
        """Each band's inputs from the last hop: how its evidence agrees with each belief, and its own outputs."""
        return KINDS * self.feedback + self.weight_sets + 1 if self.feedback else 0

    @property
    def feedback_layers(self) -> dict[str, tuple[int, int, bool]]:
        """The linear layers that only a network with feedback has."""
        return {
            "band_summary": (self.band_hidden + self.direction_hidden, self.band_hidden, True),
            "band_residual": (self.band_hidden, self.band_hidden, False),
            "last_summary": (self.direction_hidden, self.direction_hidden, False),
            "recall": (self.direction_memory, self.direction_hidden, False),
            "shift_head": (self.direction_hidden, 2, True),
        }

    @property
    def linear_layers(self) -> dict[str, tuple[int, int, bool]]:
        """Each linear layer's inputs and outputs, and whether it has a bias."""
        return {
            "embed": (OVERVIEW, self.embedding, True),
            "band_context": (self.memory, self.band_context * BANDS, True),
            "direction_context": (self.memory, self.direction_hidden, True),
            "summary_context": (self.memory, self.direction_hidden, True),
            "band_hidden": (PER_BAND + self.band_context + self.band_feedback, self.band_hidden, True),
            "band_output": (self.band_hidden, self.weight_sets + 1, False),  # the last output is the speech mask
            "neighbours": (3 * self.maps, self.direction_hidden, False),
            "map_peaks": (self.maps, self.direction_hidden, False),
            "gate": (self.direction_hidden, self.direction_memory, True),
            "value": (self.direction_hidden, self.direction_memory, False),
            "summarise": (self.direction_memory, self.direction_hidden, False),
            "read": (self.direction_memory, self.direction_memory, False),
            "read_summary": (self.direction_hidden, self.direction_memory, True),
            "direction_head": (self.direction_memory, LOGITS if self.feedback else RECENT_PRESENCE, True),
            "activity_head": (self.direction_hidden, 1, True),
        } | (self.feedback_layers if self.feedback else {})


def sizes_of(model: Model) -> Sizes:
    """Read the sizes of a model's tracker. If they do not mention feedback, it has none."""
    try:
        sizes = model.networks["tracker"]["sizes"]
        if all(type(size) is int and size > 0 for size in sizes.values()) and sizes.get("feedback", LOGITS) == LOGITS:
            return Sizes(**{"feedback": 0} | sizes)
    except AttributeError, KeyError, TypeError:
        pass
    raise model.damaged("its manifest does not give the tracker's sizes")


def load_weights(model: Model) -> Records:
    """Check the size of each of the tracker's tensors, and pack them into one record for `run`."""
    sizes = sizes_of(model)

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
    packers: dict[str, Any] = dict.fromkeys(("band_hidden", "band_residual", "band_output"), layers.pack_per_band)
    packers |= dict.fromkeys(("shift_head", "direction_head", "activity_head"), layers.pack_head)
    for name, (inputs, outputs, has_bias) in sizes.linear_layers.items():
        weight = tensor(f"{name}.weight", outputs, inputs)
        bias = tensor(f"{name}.bias", outputs) if has_bias else None
        packed[name] = packers.get(name, layers.pack_dense)(weight, bias)
    # The kernel names the feedback layers even where it does not run them, so stand-ins fill their places.
    for name in () if sizes.feedback else sizes.feedback_layers:
        packed[name] = packers.get(name, layers.pack_dense)(np.zeros((1, 1), np.float32), np.zeros(1, np.float32))
    # Layers of whole vectors come first, so that each vector starts on a cache line.
    order = sorted(packed, key=lambda name: packed[name].size != padded(packed[name].size))
    return new_state(record(**{name: packed[name].shape for name in order}), **packed)


def state_layout(model: Model, directions: int = DIRECTIONS) -> np.dtype[Any]:
    """Lay out one stream's memory and the scratch for its activations. The state starts as zeros."""
    sizes = sizes_of(model)
    lengths = {
        "overview": OVERVIEW,
        "hidden_and_embedding": padded(sizes.memory) + sizes.embedding,
        "lstm_gates": 4 * padded(sizes.memory),
        "cell": sizes.memory,
        "band_inputs": (PER_BAND + sizes.band_context + sizes.band_feedback) * BANDS,
        "band_residual": sizes.band_hidden * BANDS,
        "band_means_and_summary": sizes.band_hidden + sizes.direction_hidden,
        "band_shared": sizes.band_hidden,
        "band_hidden": sizes.band_hidden * BANDS,
        "band_weights": (sizes.weight_sets + 1) * BANDS,
        "maps": (directions + 1) * sizes.maps + padded(sizes.maps),  # with one more direction at each end
        "map_peaks": sizes.maps,
        "memory": directions * padded(sizes.direction_memory),
        "last_memory": (directions + 2) * padded(sizes.direction_memory),  # with one more direction at each end
    }
    lengths |= dict.fromkeys(("context", "shared", "direction", "summary"), sizes.direction_hidden)
    lengths |= dict.fromkeys(("gate", "value", "memory_peaks", "shared_readout", "readout"), sizes.direction_memory)
    return record(**{name: (padded(length),) for name, length in lengths.items()}, beliefs=(directions, LOGITS))


@inlined
def _copy_inputs(inputs: Any, overview: Floats, band_inputs: Floats) -> None:
    for k in range(PER_BAND):
        store(band_inputs, k * BANDS, load(inputs.per_band, k))
    for k in range(PER_HOP):
        overview[k] = inputs.per_hop[k]
    for k in range(0, OVERVIEW - PER_HOP, BANDS):
        store(overview, PER_HOP + k, load(band_inputs, k))


@inlined
def _ends(directions: int) -> tuple[int, int]:
    """Return the neighbours beyond the two ends: the other end on the whole circle, and a mirror image on the half."""
    return (1, directions - 2) if directions == DIRECTIONS else (directions - 1, 0)


@inlined
def _feed_back_to_bands(evidence: Floats, beliefs: Floats, band_weights: Floats, out: Floats) -> None:
    """Write how each kind of each band's evidence agrees with each belief, and then the bands' last outputs."""
    for kind in range(KINDS):
        main = present = recent = broadcast(0.0)
        for d in range(len(beliefs)):
            values = load(evidence, (d, kind))
            main += values * beliefs[d, MAIN_TALKER]
            present += values * beliefs[d, PRESENCE]
            recent += values * beliefs[d, RECENT_PRESENCE]
        store(out, (kind * LOGITS + MAIN_TALKER) * BANDS, main)
        store(out, (kind * LOGITS + PRESENCE) * BANDS, present)
        store(out, (kind * LOGITS + RECENT_PRESENCE) * BANDS, recent)
    copy(band_weights, out[KINDS * LOGITS * BANDS :])


@inlined
def _add_band_residual(w: Any, s: Any) -> None:
    """Add a second layer to the bands' hidden values. It also reads their means, and the last summary."""
    count = len(w.band_hidden)
    for k in range(count):
        s.band_means_and_summary[k] = reduce_sum(load(s.band_hidden, k * BANDS)) / BANDS
    for k in range(w.band_summary.shape[1] - 1 - count):
        s.band_means_and_summary[count + k] = s.summary[k]
    dense(w.band_summary, s.band_means_and_summary, s.band_shared)
    dense_per_band(w.band_residual, s.band_hidden, s.band_residual)
    for k in range(count):
        residual = maximum(load(s.band_residual, k * BANDS) + s.band_shared[k], 0.0)
        store(s.band_hidden, k * BANDS, load(s.band_hidden, k * BANDS) + residual)


@inlined
def _sum_evidence(evidence: Floats, band_weights: Floats, sets: int, beliefs: Floats, count: int, maps: Floats) -> None:
    """Sum each kind of evidence over the bands with each set of weights. The rest of the `count` maps are beliefs."""
    directions = len(beliefs)
    for d in range(directions):
        for kind in range(KINDS):
            for k in range(sets):
                total = reduce_sum(load(evidence, (d, kind)) * load(band_weights, k * BANDS))
                maps[np.uint64((d + 1) * count + kind * sets + k)] = total
        for k in range(count - KINDS * sets):
            maps[np.uint64((d + 1) * count + KINDS * sets + k)] = beliefs[d, k]
    before, after = _ends(directions)
    for k in range(count):
        maps[k] = maps[(before + 1) * count + k]
        maps[(directions + 1) * count + k] = maps[(after + 1) * count + k]


@inlined
def _keep_last_memory(memory: Floats, directions: int, width: int, last: Floats) -> None:
    before, after = _ends(directions)
    copy(memory[before * width : (before + 1) * width], last)
    copy(memory, last[width:])
    copy(memory[after * width : (after + 1) * width], last[(directions + 1) * width :])


@inlined
def _shift(last: Floats, from_before: float, from_after: float, memory: Floats) -> None:
    """Move one direction's `memory` toward those of its neighbours. `last` starts with those three memories."""
    width = len(memory)
    for k in range(0, width, WIDTH):
        own = load(last, width + k)
        store(memory, k, own + (load(last, k) - own) * from_before + (load(last, 2 * width + k) - own) * from_after)


@inlined
def _keep_beliefs(logits: Floats, beliefs: Floats) -> None:
    """Turn the logits into probabilities: the main talker's by softmax, and the others by the logistic function."""
    highest = -np.inf
    for d in range(len(beliefs)):
        highest = max(highest, logits[d, MAIN_TALKER])
    total = 0.0
    for d in range(len(beliefs)):
        beliefs[d, MAIN_TALKER] = np.exp(np.float32(max(logits[d, MAIN_TALKER] - highest, -25.0)))
        total += beliefs[d, MAIN_TALKER]
        for k in (PRESENCE, RECENT_PRESENCE):
            beliefs[d, k] = logistic(logits[d, k])
    for d in range(len(beliefs)):
        beliefs[d, MAIN_TALKER] /= total


@kernel
def run(weights: Records, state: Records, inputs: Records, outputs: Records, hops: int) -> None:
    """Write the first `hops` rows of `outputs` from those of `inputs`."""
    w, s = weights[0], state[0]
    hidden = s.hidden_and_embedding[: len(s.cell)]
    embedding = s.hidden_and_embedding[len(s.cell) :]
    has_feedback = len(w.direction_head) == LOGITS
    sets = len(w.band_output) - 1
    width = len(s.gate)
    maps = w.map_peaks.shape[1] - 1
    directions = len(s.beliefs)
    for t in range(hops):
        _copy_inputs(inputs[t], s.overview, s.band_inputs)

        # 1. The LSTM follows what kind of sound is there.
        dense(w.embed, s.overview, embedding)
        relu(embedding)
        lstm(w.lstm, s.hidden_and_embedding, s.lstm_gates, s.cell)

        # 2. Each band gets its weights and its speech mask, also from how it agrees with the last hop's beliefs.
        dense(w.band_context, hidden, s.band_inputs[PER_BAND * BANDS :])
        if has_feedback:
            fed_back = s.band_inputs[(PER_BAND + len(w.band_context)) * BANDS :]
            _feed_back_to_bands(inputs[t].evidence, s.beliefs, s.band_weights, fed_back)
        dense_per_band(w.band_hidden, s.band_inputs, s.band_hidden)
        relu(s.band_hidden)
        if has_feedback:
            _add_band_residual(w, s)
        dense_per_band(w.band_output, s.band_hidden, s.band_weights)
        add(s.band_weights, w.band_bias)
        sigmoid(s.band_weights)
        store(outputs[t].mask, 0, load(s.band_weights, sets * BANDS))

        # 3. The weights sum the evidence into maps.
        _sum_evidence(inputs[t].evidence, s.band_weights, sets, s.beliefs, maps, s.maps)

        # 4. Each direction's memory moves sideways, and takes in the maps at that direction and at its two neighbours.
        max_pool(s.maps[maps:], directions, maps, s.map_peaks)
        dense(w.map_peaks, s.map_peaks, s.shared)
        dense(w.direction_context, hidden, s.context)
        add(s.shared, s.context)
        if has_feedback:
            dense(w.last_summary, s.summary, s.context)
            add(s.shared, s.context)
            _keep_last_memory(s.memory, directions, width, s.last_memory)
        for d in range(directions):
            memory = s.memory[d * width : (d + 1) * width]
            dense(w.neighbours, s.maps[d * maps :], s.direction)
            add(s.direction, s.shared)
            if has_feedback:
                dense(w.recall, memory, s.context)
                add(s.direction, s.context)
            relu(s.direction)
            dense(w.gate, s.direction, s.gate)
            dense(w.value, s.direction, s.value)
            if has_feedback:
                from_before = 0.5 * logistic(head(w.shift_head, s.direction, 0))
                from_after = 0.5 * logistic(head(w.shift_head, s.direction, 1))
                _shift(s.last_memory[d * width :], from_before, from_after, memory)
                clip(s.value, MEMORY_LIMIT)
            gated_mean(s.gate, s.value, memory)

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
            outputs[t].logits[d, RECENT_PRESENCE] = _CERTAIN
            for k in range(len(w.direction_head)):
                outputs[t].logits[d, k] = head(w.direction_head, s.readout, k)
        if has_feedback:
            _keep_beliefs(outputs[t].logits, s.beliefs)
