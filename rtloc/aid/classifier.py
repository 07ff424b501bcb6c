"""The sound classifier, which tells the aid whether someone talks, and whether a warning or music sounds.

To the tracker, singing is a voice and an alarm is a noise. The aid must leave both alone, so it needs its own network.
That network also sees where each sound comes from, since a song's voice comes from the same place as its band.
The constants that scale the features are part of a trained network. After a change, a model's test vector fails.
"""

import numpy as np
from scipy import fft

from rtloc.frontend.probe import probe_audio
from rtloc.grid import HOP, RATE, Floats
from rtloc.model.model import Model
from rtloc.model.onnx_session import BoundGraph, Session
from rtloc.model.spec import Features, NetworkSpec

FEATURES = Features()
LEVEL = FEATURES.add("level")  # against the recent peak of the whole sound
CHANGE = FEATURES.add("change")  # of that level since the last frame
COHERENCE = FEATURES.add("coherence")  # of the two channels lately: near 1 if all sound came from one place
DEVIATION = FEATURES.add("deviation")  # of this frame's ILD and IPD from their recent mean
TALK, WARNING, MUSIC_ALONE = range(OUTPUTS := 3)
"""The network's outputs, which are log odds. Singing is music too."""
CERTAIN = 100.0  # log odds. They stay finite, so that they can be subtracted

FRAME_HOPS = 4  # the classifier runs once in this many hops
FILTERS = 128
_WINDOW = np.hanning(1025)[:-1].astype(np.float32)  # 64 ms, which resolves the harmonics of a low voice
_PEAK_DECAY = 0.9  # of the peak's power in each frame: 11 dB a second
_FLOOR = 1e-6  # of the peak's power
_SILENCE = 1e-20
_CUE_RETENTION = 0.96  # of the mean cues in each frame: they span about a second


def _filter_bank() -> Floats:
    """Make triangular filters (bins, filters) from 80 to 7600 Hz, on a scale like the mel scale."""
    bins = fft.rfftfreq(len(_WINDOW), 1 / RATE)
    centres = np.geomspace(80 + 500, 7600 + 500, FILTERS) - 500
    widths = np.maximum(np.gradient(centres), bins[1])
    return np.maximum(1 - np.abs(bins[:, None] - centres) / widths, 0).astype(np.float32)


_FILTER_BANK = _filter_bank()


class Spectrogram:
    """Computes the features of one stream."""

    def __init__(self) -> None:
        self._samples = np.zeros((2, len(_WINDOW)), np.float32)
        self._peak = _SILENCE
        self._cue_sums = np.zeros((4, FILTERS), np.float32)
        self.features = np.zeros((1, FEATURES.size, FILTERS), np.float32)

    def add(self, frame: Floats) -> Floats:
        """Take the next frame (2, 640) at 16 kHz, and return its `features`, which the next call overwrites."""
        samples, (features,) = self._samples, self.features
        samples[:, : -frame.shape[1]] = samples[:, frame.shape[1] :]
        samples[:, -frame.shape[1] :] = frame
        left, right = spectra = fft.rfft(samples * _WINDOW)
        left_power, right_power = np.square(np.abs(spectra))
        cross = 2 * left * right.conj()
        # The power, and then a vector that holds the ILD and the IPD. For one direction, it is as long as the power.
        cues = np.array([left_power + right_power, left_power - right_power, cross.real, cross.imag]) @ _FILTER_BANK
        power = cues[0]
        self._peak = max(float(power.sum()), _PEAK_DECAY * self._peak, _SILENCE)
        floored = power + np.float32(_FLOOR * self._peak)
        level = 0.35 * np.log(floored / self._peak) + 2.8
        features[CHANGE] = 2 * (level - features[LEVEL])
        features[LEVEL] = level

        cues[0] = floored
        # Loud frames count by their magnitude, and not their power. The last term avoids subnormal numbers.
        self._cue_sums = _CUE_RETENTION * self._cue_sums + cues / np.sqrt(floored) + _SILENCE
        mean = self._cue_sums[1:] / self._cue_sums[0]
        features[COHERENCE] = 3 * np.linalg.norm(mean, axis=0) - 2
        features[DEVIATION] = 2 * np.linalg.norm(cues[1:] / floored - mean, axis=0) - 1
        return self.features


def features_of(sound: Floats) -> Floats:
    """Compute the features (frames, features, filters) of a whole sound (2, samples) at 16 kHz."""
    spectrogram = Spectrogram()
    size = FRAME_HOPS * HOP
    starts = range(0, sound.shape[1] - size + 1, size)
    return np.array([spectrogram.add(sound[:, start : start + size])[0].copy() for start in starts])


class Classifier:
    """Classifies one stream. `logits` holds the latest outputs."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self.logits = np.zeros(OUTPUTS, np.float32)
        self.reset()

    def reset(self) -> None:
        """Forget all input."""
        size = {given.name: given.shape for given in self._session.get_inputs()}["memory"][2]
        self._memory, self._next_memory = np.zeros((2, 1, 1, size), np.float32)
        self._spectrogram = Spectrogram()
        self._frame = np.zeros((2, FRAME_HOPS, HOP), np.float32)
        self._hops = 0
        self.logits[:] = -CERTAIN
        inputs = {"features": self._spectrogram.features, "memory": self._memory}
        self._graph = BoundGraph(self._session, inputs, {"logits": self.logits, "next_memory": self._next_memory})

    def add_hop(self, audio: Floats) -> None:
        """Take a hop (2, 160) at 16 kHz."""
        self._frame[:, self._hops] = audio
        self._hops = (self._hops + 1) % FRAME_HOPS
        if not self._hops:
            self._spectrogram.add(self._frame.reshape(2, -1))
            self._graph.run()
            self._memory[:] = self._next_memory

    def classify(self, sound: Floats) -> Floats:
        """Return the `logits` (hops, outputs) after each hop of a whole sound (2, samples)."""
        logits = np.empty((sound.shape[1] // HOP, OUTPUTS), np.float32)
        for hop in range(len(logits)):
            self.add_hop(sound[:, hop * HOP : (hop + 1) * HOP])
            logits[hop] = self.logits
        return logits


def _session_of(model: Model) -> Session:
    return model.session("classifier", {"features": (1, FEATURES.size, FILTERS), "memory": (1, 1, None)})


def _probe(model: Model) -> dict[str, Floats]:
    sound = probe_audio().T
    logits = Classifier(_session_of(model)).classify(sound)[FRAME_HOPS - 1 :: FRAME_HOPS]
    return FEATURES.split(features_of(sound), 1) | {"logits": logits}


SPEC = NetworkSpec("classifier", list(FEATURES.rows), _probe)


def classifier_for(model: Model) -> Classifier:
    """Make a model's classifier. It depends on no other network, so a model that has none gets the default one."""
    owner = model if SPEC.name in model.networks else Model.load()
    SPEC.require(owner, "the hearing aid")
    return Classifier(_session_of(owner))
