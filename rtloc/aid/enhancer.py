"""The localizer, and behind it the network that gives the beamformer its mask and the two beams their gains."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from rtloc.aid import beam_steering
from rtloc.aid.beams import MASK, OWN_VOICE
from rtloc.aid.classifier import CERTAIN, classifier_for
from rtloc.aid.own_mask import MaskFunction, MaskGraph, band_mask
from rtloc.frontend.evidence import Evidence
from rtloc.frontend.probe import probe_evidence
from rtloc.geometry.microphones import Microphones
from rtloc.grid import AZIMUTHS, BANDS, BINS, DIRECTIONS, FRAME_CUES, Floats, Records, azimuths_of, frontal
from rtloc.localization.localizer import Engine
from rtloc.localization.tracker import network
from rtloc.localization.tracker.tracker import Tracker, probe_features
from rtloc.localization.yaw import YawTrack
from rtloc.model.model import Model
from rtloc.model.onnx_session import BoundGraph, Session
from rtloc.model.spec import NetworkSpec

_PROBE_HELD_AZIMUTH = 20.0
_ALWAYS_TALK = np.array([CERTAIN, -CERTAIN, -CERTAIN], np.float32)  # the classifier's logits for talk alone


def _ear_choices(microphones: Microphones | None) -> NDArray[np.int64]:
    """Rank the microphones for the left and for the right ear: the farthest to that side first, and then the front."""
    if not microphones:
        return np.array([[0, 1], [1, 0]])
    ahead, left = microphones.positions[:, :2].round(3).T
    from_left = np.lexsort((-ahead, -left))
    return np.array([from_left, np.lexsort((-ahead, left)) if np.ptp(left) else from_left[::-1]])


def bind_network(session: Session, microphones: Microphones | None = None) -> tuple[Records, BoundGraph]:
    """Make a fresh state for the sizes of the aid's network, and tie the network to it."""
    shapes = {given.name: given.shape for given in (*session.get_inputs(), *session.get_outputs())}
    state = beam_steering.fresh_state(shapes["memory"][1], _ear_choices(microphones))
    arrays = {name: state[name].reshape(BANDS, -1) for name in ("memory", "next_memory")}
    arrays |= {"features": state["features"][0], "context": state["beams"]["context"][0]}
    # A network in format 1 gives no context and no share of the wearer's own voice. They then stay at zero.
    arrays["outputs"] = state["beams"]["outputs"][0, : None if "context" in shapes else OWN_VOICE]
    inputs, outputs = (
        {given.name: arrays[given.name] for given in side} for side in (session.get_inputs(), session.get_outputs())
    )
    return state, BoundGraph(session, inputs, outputs)


def _session_of(model: Model) -> Session:
    return model.session("aid", {"features": (beam_steering.FEATURES.size, BANDS), "memory": (BANDS, None)})


def _probe(model: Model) -> dict[str, Floats]:
    """Functions of the evidence stand in for the tracker's outputs, and for the mask that steers the beams."""
    evidence = probe_evidence()
    inputs = probe_features(evidence)
    outputs = np.zeros(len(inputs), network.OUTPUTS)
    outputs["logits"] = np.log(20 * evidence.posterior[:, FRAME_CUES].mean(axis=2, keepdims=True))
    outputs["mask"] = 0.5 + 0.5 * np.tanh(evidence.hops["onset_strength"])
    outputs["activity"] = np.linspace(-1, 3, len(inputs))
    state, graph = bind_network(_session_of(model))
    beams = state["beams"]
    features, results = [], []
    for t, spectrum in enumerate(evidence.hops["spectrum"]):
        tracked = evidence.posterior, inputs, outputs, t
        beam_steering.compute_features(state, spectrum, *tracked, AZIMUTHS, _PROBE_HELD_AZIMUTH)
        graph.run()
        features.append(state["features"][0].copy())
        results.append(np.vstack([beams["outputs"][0], beams["context"][0]]))
        beams["outputs"][0, MASK] = outputs["mask"][t]
        beams["outputs"][0, OWN_VOICE] = 0
        beam_steering.steer(state, evidence.hops, t)
    return beam_steering.FEATURES.split(np.array(features), 1) | {"outputs": np.array(results)}


SPEC = NetworkSpec("aid", list(beam_steering.FEATURES.rows), _probe)


class Enhancer(Engine):
    """Estimates the target's mask and updates the beamformer, once per hop. It takes a column for each microphone.

    After each hop, `state` holds the beams, `logits` holds the classifier's outputs, and `power` holds the input's
    power (2, bins). If `own_mask` is set, it takes the place of both networks.
    """

    _combiner: Tracker

    def __init__(
        self, model: Model, sample_rate: int, check_channels: bool = True, microphones: Microphones | None = None
    ) -> None:
        SPEC.require(model, "the hearing aid")
        super().__init__(sample_rate, model, "tracker", check_channels, microphones=microphones)
        self.state, self._network = bind_network(_session_of(model), self.microphones)
        self._fresh_state = self.state.copy()
        self._classifier = classifier_for(model)
        self.power = np.zeros((2, BINS), np.float32)
        self.own_mask: MaskFunction | None = None

    @property
    def logits(self) -> Floats:
        """The log odds of talk, of a warning, and of music alone."""
        return _ALWAYS_TALK if self.own_mask else self._classifier.logits

    @property
    def directions(self) -> int:
        """The size of the grid of the results."""
        return len(self._no_hops.directions)

    def reset(self) -> None:
        """Forget all input."""
        super().reset()
        self._classifier.reset()
        if isinstance(self.own_mask, MaskGraph):
            self.own_mask.reset()
        self.reset_beamformer()

    def reset_beamformer(self) -> None:
        """Start the network and the beamformer afresh."""
        self.state[:] = self._fresh_state

    def hops(self, audio: Floats, held: float | None = None, yaw: float | None = None) -> Iterator[Records]:
        """Take at most `front_end.capacity` frames, and yield each hop's result. `yaw` is unwrapped."""
        if not (evidence := self.front_end.feed(audio)):
            return
        if yaw is not None:
            self._set_yaw(YawTrack(np.zeros(1), np.array([yaw])))
        if held is None:
            held = math.nan
        elif self._directions == DIRECTIONS and (self._facing or abs(held) > 90):
            held = float(frontal(held - self._facing))
        if self._room:  # it runs the tracker one hop at a time, whose buffers then hold only that hop
            for t in range(len(evidence.hops)):
                yield from self._enhance(evidence[t : t + 1], held)
        else:
            yield from self._enhance(evidence, held)

    def _enhance(self, evidence: Evidence, held: float) -> Iterator[Records]:
        results = self._combine(evidence)
        hops = evidence.hops
        spectra = evidence.spectra if self.microphones else hops["spectrum"]
        powers, audio, azimuths = hops["power"], hops["audio"], azimuths_of(self._directions)
        inputs, outputs = self._combiner.buffers
        for t in range(len(results)):
            self.power = powers[t]
            beam_steering.compute_features(
                self.state, spectra[t], evidence.posterior, inputs, outputs, t, azimuths, held
            )
            if self.own_mask:
                beam_steering.follow_mask(self.state, band_mask(self.own_mask, hops[t : t + 1], results[t : t + 1]))
            else:
                self._network.run()
                self._classifier.add_hop(audio[t])
            beam_steering.steer(self.state, hops, t)
            yield results[t : t + 1]
