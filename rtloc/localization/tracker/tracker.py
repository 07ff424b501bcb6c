"""The learned tracker: features, then the network, then tracks."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rtloc.frontend.analyser import CHUNK
from rtloc.frontend.evidence import Evidence
from rtloc.frontend.probe import probe_evidence
from rtloc.grid import DIRECTIONS, RATE, Floats, Records
from rtloc.jit.compile import aligned, new_state, specialised
from rtloc.localization.combiner import Combiner, SpatialState
from rtloc.localization.result import result_layout
from rtloc.localization.tracker import features, network, tracking
from rtloc.model.model import Model
from rtloc.model.spec import NetworkSpec
from rtloc.timing import StageTimer, untimed


class Tracked(NamedTuple):
    """All that the tracker computed for some hops. Each array has a row for each hop."""

    results: Records
    inputs: Records
    """The network's features, as `features.INPUTS`."""
    outputs: Records
    """The network's outputs, as `network.OUTPUTS`."""

    @property
    def masks(self) -> Floats:
        """(hops, bands) the share of each band's power that is speech."""
        return self.outputs["mask"]

    @property
    def presence(self) -> Floats:
        """(hops, directions) the probability of a talker within 5 degrees of each direction."""
        return 0.5 + 0.5 * np.tanh(0.5 * self.outputs["logits"][..., network.PRESENCE])


def _weights_of(model: Model) -> Records:
    return model.cached("tracker's weights", lambda: network.load_weights(model))


def run_network(model: Model, inputs: Records) -> Records:
    """Run a model's network from a fresh state on some hops' `inputs`, and return its outputs."""
    directions = inputs["evidence"].shape[1]
    outputs = np.empty(len(inputs), network.outputs_layout(directions))
    network.run(_weights_of(model), new_state(network.state_layout(model, directions)), inputs, outputs, len(inputs))
    return outputs


def probe_features(evidence: Evidence) -> Records:
    """Compute the features of the evidence that test vectors are made from."""
    inputs = np.empty(len(evidence.hops), features.INPUTS)
    features.compute_features(new_state(features.STATE), evidence.hops, evidence.cues, evidence.posterior, inputs)
    # In the first hop with sound all pitches score alike, so rounding picks one, and processors would disagree.
    inputs[evidence.hops["has_signal"].argmax()] = inputs[0]
    return inputs


def _probe(model: Model) -> dict[str, Floats]:
    inputs = probe_features(probe_evidence())
    outputs = run_network(model, inputs)
    logits, recent = np.split(outputs["logits"], [network.RECENT_PRESENCE], axis=2)
    results = {"logits": logits, "recent_presence": recent, "mask": outputs["mask"], "activity": outputs["activity"]}
    return features.by_name(inputs) | results


SPEC = NetworkSpec("tracker", features.NAMES, _probe)


class Tracker(Combiner):
    """The combiner of the method `tracker`. It holds the state of one stream."""

    cue_sets = 2

    def __init__(
        self,
        model: Model,
        method: str = "tracker",
        sample_rate: int = RATE,
        timer: StageTimer = untimed,
        directions: int = DIRECTIONS,
    ) -> None:
        SPEC.require(model, "tracking")
        if method not in model.settings:
            raise model.damaged(f"it lacks the settings of {method}")
        self._settings = model.settings[method]
        self._weights = _weights_of(model)
        self._network_layout = network.state_layout(model, directions)
        self._directions = directions
        self._result_layout = result_layout(directions)
        self.buffers = self.new_buffers(CHUNK)
        """The network's inputs and outputs in the last call of `combine`, if that had no more hops than a pass."""
        self.reset()
        compute_features, run, decide = self._specialised_kernels()
        self._compute_features = timer("tracker's features", compute_features)
        self._run_network = timer("tracker's network", run)
        self._decide = timer("tracks and confidence", decide)

    def _specialised_kernels(self) -> list[Callable[..., None]]:
        """Look up the machine code of the three kernels, from examples of the arguments that `_track_into` passes."""
        evidence = Evidence.empty(1, self.cue_sets, self._directions)
        inputs, outputs = self.buffers
        results = np.empty(1, self._result_layout)
        examples = [
            (features.compute_features, self._features, evidence.hops, evidence.cues, evidence.posterior, inputs),
            (network.run, self._weights, self._network, inputs, outputs, len(results)),
            (tracking.decide, self._tracks, evidence.hops, inputs, outputs, results),
        ]
        return [specialised(*example) for example in examples]

    def reset(self) -> None:
        self._features = new_state(features.state_layout(self._directions))
        self._network = new_state(self._network_layout)
        self._tracks = new_state(tracking.state_layout(self._directions), **tracking.FRESH, **self._settings.decision)

    def spatial_state(self) -> SpatialState:
        tracks = self._tracks
        maps = [
            *(self._features[name][0] for name in ("mean_posterior", "last_posterior")),
            self._network["memory"].reshape(self._directions, -1),
            self._network["beliefs"][0],
            *(tracks[name][0] for name in ("nearby", "mean_presence", "mean_posterior", "support")),
        ]
        return SpatialState(maps, tracks["azimuth"], *(tracks[name][0] for name in ("tracks", "silent_hops", "nearby")))

    def note_turn(self) -> None:
        self._tracks["occupied_hops"] = -tracking.SETTLING_HOPS
        self._tracks["moved_by_yaw"] = 1
        self._tracks["mean_azimuth"] = np.nan  # a known turn of the head is no motion of the talker

    def new_buffers(self, hops: int) -> tuple[Records, Records]:
        """Allocate the network's inputs and outputs of `hops` hops."""
        inputs = aligned(hops, features.inputs_layout(self._directions))
        return inputs, aligned(hops, network.outputs_layout(self._directions))

    def combine(self, evidence: Evidence) -> Records:
        hops = len(evidence.hops)
        if hops <= CHUNK:
            return self._track_into(evidence, *self.buffers)
        results = np.empty(hops, self._result_layout)
        for start in range(0, hops, CHUNK):
            results[start : start + CHUNK] = self._track_into(evidence[start : start + CHUNK], *self.buffers)
        return results

    def track(self, evidence: Evidence) -> Tracked:
        """Do the same as `combine`, and also return the network's inputs and outputs, in new arrays."""
        inputs, outputs = self.new_buffers(len(evidence.hops))
        return Tracked(self._track_into(evidence, inputs, outputs), inputs, outputs)

    def _track_into(self, evidence: Evidence, inputs: Records, outputs: Records) -> Records:
        """Do the same as `track` in the caller's arrays, which may be longer than needed. Returns the results."""
        results = np.empty(len(evidence.hops), self._result_layout)
        self._compute_features(self._features, evidence.hops, evidence.cues, evidence.posterior, inputs)
        self._run_network(self._weights, self._network, inputs, outputs, len(results))
        self._decide(self._tracks, evidence.hops, inputs, outputs, results)
        return results
