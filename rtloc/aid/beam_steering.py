"""The features of the aid's network, and the GEV beamformer that the network's mask steers.

The constants that scale the features are part of a trained network. After a change, a model's test vector fails.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rtloc.aid import beams
from rtloc.aid.beams import BANDS_TO_POINTS, LEAST_GAIN, MASK, OWN_VOICE, POINTS, beam_powers, interpolate, log_ratio
from rtloc.dsp import beamformer
from rtloc.dsp.gammatone import BIN_WEIGHTS
from rtloc.dsp.stft import TINY, bin_power, into_bands
from rtloc.grid import BANDS, BINS, FRAME_CUES, ONSET_CUES, Floats, Records
from rtloc.jit.compile import kernel, new_state, record, subkernel
from rtloc.jit.layers import logistic
from rtloc.jit.simd import WIDTH, broadcast, ema_update, load, log, minimum, sqrt, store
from rtloc.localization.tracker import features, pitch
from rtloc.localization.tracker.network import PRESENCE
from rtloc.model.spec import Features

FEATURES = Features()
FEATURES.extend(features.BAND_FEATURES.rows)
SPEECH = FEATURES.add("speech_mask")  # the tracker's mask, as log odds
TARGET_MATCH = FEATURES.add("target_match")  # how well the band's direction matches a target talker's
ONSET_TARGET_MATCH = FEATURES.add("onset_target_match")
INTERFERER_MATCH = FEATURES.add("interferer_match")  # the same for the other talkers
ONSET_INTERFERER_MATCH = FEATURES.add("onset_interferer_match")
SECTOR_MATCH = FEATURES.add("sector_match")  # the same for the held sector, whoever is there
TARGET_PRESENCE = FEATURES.add("target_presence")  # this and the next two are the same in all bands
INTERFERER_PRESENCE = FEATURES.add("interferer_presence")
ACTIVITY = FEATURES.add("activity")
# The next three are each a row for the first beam, and then one for the second.
POSTERIOR_SNR = FEATURES.extend(["first_posterior_snr", "second_posterior_snr"])  # power over mean interference
PRIOR_SNR = FEATURES.extend(["first_prior_snr", "second_prior_snr"])  # mean target over mean interference
BEAM_SHARE = FEATURES.extend(["first_beam_share", "second_beam_share"])  # of the input's power
PITCH_SUMMARY = FEATURES.extend(pitch.SUMMARY_FEATURES)
_PITCH_FEATURES = len(pitch.SUMMARY_FEATURES)

HELD_WIDTH_DEGREES = 22.0  # to each side of a held azimuth, at which a talker counts half as the target
_RETENTION_PER_HOP = 0.994
# The diagonal loading, and the largest norm of a projection less its mean, which bounds its gain for a tap on one
# microphone. Microphones that are close together need more gain, since they work by their small difference.
_PAIR_LIMITS = {"loading": 3e-4, "largest_norm": 4.0}
_ARRAY_LIMITS = {"loading": 3e-5, "largest_norm": 24.0}

_BELOW, _ON = range(2)  # the bins that lie just below the points, and those that lie on them
_SORTED_BIN_WEIGHTS = np.vstack([BIN_WEIGHTS[_BELOW::2], BIN_WEIGHTS[_ON::2]])


def fresh_state(memory: int, ear_choices: NDArray[np.int64]) -> Records:
    """Make the state for a network that remembers `memory` values in each band.

    `ear_choices` (2, microphones) lists the microphones that each ear may get, with the best first.
    """
    microphones = ear_choices.shape[1]
    layout = record(
        beams=beams.layout(microphones),
        features=(FEATURES.size, BANDS),
        memory=(BANDS * memory,),
        next_memory=(BANDS * memory,),
        spectra=(2, microphones, 2, POINTS + WIDTH),  # of the bins below the points, and on them
        scales=(2, POINTS + WIDTH),  # each of those bins' weight in the covariances
        ear_power=(BINS,),
        bin_power=(2, BINS),  # of each beam, in the order of those two sets
        power=(2, BANDS),  # of each beam
        means=(2, 3, BANDS),  # for the target and for the interference: each beam's weighted power, and the weight
        covariances=(2, microphones, microphones, 2, POINTS),
        work=beamformer.work_shape(microphones),
        ear_choices=np.dtype((np.int64, ear_choices.shape)),
        loading=np.float64,
        largest_norm=np.float64,
    )
    state = new_state(layout, means=TINY, ear_choices=ear_choices, **_ARRAY_LIMITS if microphones > 2 else _PAIR_LIMITS)
    state["beams"]["ears"] = ear_choices[:, 0]
    state["beams"]["interference"] = 1
    state["beams"]["projection"][0, [0, 1], ear_choices[:, 0], 0] = 1 / microphones
    return state


@subkernel
def target_weight(azimuth: Any, held: Any) -> Any:
    """Return how much a talker at `azimuth` counts as the target in a `held` direction, from 0 to 1."""
    return 1 / (1 + np.exp((np.abs((azimuth - held + 180) % 360 - 180) - HELD_WIDTH_DEGREES) / 3))


@subkernel
def _direction_features(out: Floats, posterior: Floats, logits: Floats, azimuths: Floats, held: float) -> None:
    target = interferer = onset_target = onset_interferer = within = broadcast(0.02)
    any_target = any_interferer = 0.0
    for d in range(len(azimuths)):
        close = 1.0 if np.isnan(held) else target_weight(azimuths[d], held)
        present = logistic(logits[d, PRESENCE])
        is_target = present * close
        is_interferer = present * (1 - close)
        frame, onset = load(posterior, (FRAME_CUES, d)), load(posterior, (ONSET_CUES, d))
        target += frame * is_target
        interferer += frame * is_interferer
        onset_target += onset * is_target
        onset_interferer += onset * is_interferer
        within += frame * close
        any_target = max(any_target, is_target)
        any_interferer = max(any_interferer, is_interferer)
    store(out, TARGET_MATCH, 0.7 * log(target) + 1.5)
    store(out, ONSET_TARGET_MATCH, 0.7 * log(onset_target) + 1.5)
    store(out, INTERFERER_MATCH, 0.7 * log(interferer) + 2.5)
    store(out, ONSET_INTERFERER_MATCH, 0.7 * log(onset_interferer) + 2.5)
    store(out, SECTOR_MATCH, 0.7 * log(within))
    store(out, TARGET_PRESENCE, 2 * any_target - 1)
    store(out, INTERFERER_PRESENCE, 2 * any_interferer)


@subkernel
def _sort_bins(s: Any, spectrum: Floats) -> None:
    """Sort the bins of `spectrum` into the state's two sets, and weight them for the covariances."""
    for microphone in range(len(spectrum)):
        for part in range(2):
            for point in range(POINTS):
                s.spectra[_BELOW, microphone, part, point] = spectrum[microphone, part, 2 * point]
                s.spectra[_ON, microphone, part, point] = spectrum[microphone, part, 2 * point + 1]
    for which in range(2):
        for f in range(0, POINTS, WIDTH):
            power = broadcast(TINY)
            for microphone in range(len(spectrum)):
                for part in range(2):
                    value = load(s.spectra, (which, microphone, part, f))
                    power += value * value
            # Loud units count by their magnitude, not their power, so that one bang does not dominate the covariances.
            store(s.scales, (which, f), (1.0 if which == _ON else 0.5) / sqrt(power))


@kernel
def compute_features(
    state: Records,
    spectrum: Floats,
    posteriors: Floats,
    inputs: Records,
    outputs: Records,
    t: int,
    azimuths: Floats,
    held: float,
) -> None:
    """Write the network's features for hop `t` of the `posteriors`, and of the tracker's `inputs` and `outputs`.

    `spectrum` is that hop's, from all microphones. If `held` is NaN, the talkers at all `azimuths` are targets.
    """
    s = state[0]
    for k in range(features.PER_BAND):
        store(s.features, k, load(inputs[t].per_band, k))
    for k in range(_PITCH_FEATURES):
        store(s.features, PITCH_SUMMARY + k, inputs[t].per_hop[features.PITCH_SUMMARY + k])
    speech = load(outputs[t].mask, 0)
    store(s.features, SPEECH, 0.5 * log((speech + 0.005) / (1.005 - speech)))
    store(s.features, ACTIVITY, 2 * logistic(outputs[t].activity) - 1)
    _direction_features(s.features, posteriors[t], outputs[t].logits, azimuths, held)

    _sort_bins(s, spectrum)
    for which in range(2):
        beam_powers(s.beams, s.spectra[which], s.bin_power, which * POINTS)
    whole = broadcast(TINY)
    for ear in range(2):
        for k in range(0, BINS, WIDTH):
            store(s.ear_power, k, bin_power(spectrum, s.beams.ears[ear], k))
        whole += into_bands(s.ear_power, BIN_WEIGHTS)
    for beam in range(2):
        power = into_bands(s.bin_power[beam], _SORTED_BIN_WEIGHTS)
        store(s.power, beam, power)
        interference = load(s.beams.interference, beam)
        store(s.features, POSTERIOR_SNR + beam, log_ratio(power, interference))
        store(s.features, PRIOR_SNR + beam, log_ratio(load(s.means, (0, beam)) / load(s.means, (0, 2)), interference))
        store(s.features, BEAM_SHARE + beam, 1.5 * log_ratio(power, whole) + 0.7)


def follow_mask(state: Records, mask: Floats) -> None:
    """Write the outputs from a `mask` (bands,) that does not come from the network. Each beam gets a Wiener gain."""
    powers = state["means"][0, :, :2]
    target, interference = powers / powers.sum(axis=1, keepdims=True)  # each beam's share of the two
    wanted = mask * target + TINY
    outputs = state["beams"]["outputs"][0]
    outputs[:MASK] = np.maximum(wanted / (wanted + (1 - mask) * interference), LEAST_GAIN)
    outputs[MASK] = mask


@subkernel
def _weight(mask: Any, own_voice: Any, which: int) -> Any:
    """Return a unit's weight for the target (0) or the interference (1). The wearer's own voice counts for neither.

    That voice is so loud that even a doubtful share of it must take most of the weight away.
    """
    share = (1.0 - mask if which else mask) * (1.0 - own_voice) * (1.0 - own_voice)
    return share * share


@subkernel
def _choose_ears(s: Any, faulty: np.int64) -> None:
    """Give each ear the best of the microphones whose bit in `faulty` is clear."""
    for ear in range(2):
        for rank in range(s.ear_choices.shape[1] - 1, -1, -1):
            if not faulty >> s.ear_choices[ear, rank] & 1:
                s.beams.ears[ear] = s.ear_choices[ear, rank]


@subkernel
def _keep_projection(s: Any, f: int) -> None:
    """Keep the two ears' rows of the beamformer's projection, which are shrunk toward their mean if they are large."""
    projection = s.work[0]
    microphones = len(projection)
    squared_norm = broadcast(1e-9)
    for ear in range(2):
        row = s.beams.ears[ear]
        for source in range(microphones):
            real = load(projection, (row, source, 0)) - (source == row) / microphones
            imaginary = load(projection, (row, source, 1))
            squared_norm += real * real + imaginary * imaginary
    shrink = minimum(s.largest_norm / sqrt(squared_norm), 1.0)
    for ear in range(2):
        row = s.beams.ears[ear]
        for source in range(microphones):
            mean = (source == row) / microphones
            store(s.beams.projection, (ear, source, 0, f), mean + (load(projection, (row, source, 0)) - mean) * shrink)
            store(s.beams.projection, (ear, source, 1, f), load(projection, (row, source, 1)) * shrink)


@kernel
def steer(state: Records, hops: Records, t: int) -> None:
    """Add hop `t` to the covariances of the target and the interference, by the network's mask, and steer the beams."""
    s = state[0]
    for k in range(0, len(s.memory), BANDS):
        store(s.memory, k, load(s.next_memory, k) + 1e-12)  # subnormal numbers are slow
    if not hops[t].has_signal:
        return
    outputs = s.beams.outputs
    for which in range(2):
        weight = _weight(load(outputs, MASK), load(outputs, OWN_VOICE), which) + 1e-4
        for beam in range(2):
            ema_update(s.means, (which, beam), weight * load(s.power, beam), 1 - _RETENTION_PER_HOP)
        ema_update(s.means, (which, 2), weight, 1 - _RETENTION_PER_HOP)
    for beam in range(2):
        store(s.beams.interference, beam, load(s.means, (1, beam)) / load(s.means, (1, 2)))

    _choose_ears(s, np.int64(hops[t].dead_channels | hops[t].inverted_channels))
    for f in range(0, POINTS, WIDTH):
        mask = interpolate(outputs[MASK], BANDS_TO_POINTS, f)
        own_voice = interpolate(outputs[OWN_VOICE], BANDS_TO_POINTS, f)
        for which in range(2):
            for number in range(3):  # the bin below each point, the bin on it, and the bin below the next point
                bins, at = number % 2, f + number // 2
                weight = _weight(mask, own_voice, which) * load(s.scales, (bins, at))
                retention = 1.0 if number else _RETENTION_PER_HOP
                beamformer.add_observation(s.covariances[which], f, retention, s.spectra[bins], at, weight)
        beamformer.gev_projection(s.covariances[0], s.covariances[1], f, s.loading, s.work)
        _keep_projection(s, f)
