"""The method `refined`: the EM's masks steer a GEV beamformer for each source, and a network weights its two beams.

The first beam is the beamformer's output, and the second beam is the rest of the input. In a dry room the first beam
alone holds the source. In a reverberant room, the network's knowledge of speech and of its decay does most of the work.
The network was trained with the constants in `compute_features`, so changing one means training it again.
"""

import numpy as np

from rtloc.dsp.beamformer import gev_beam
from rtloc.frontend.probe import probe_audio
from rtloc.grid import RATE, Floats
from rtloc.model.model import Model
from rtloc.model.onnx_session import Session
from rtloc.model.spec import Features, NetworkSpec
from rtloc.separation.stft import Spectra, Stft, power_of, squared

FEATURES = Features()
_LEVEL = FEATURES.add("level")
_CONTRAST = FEATURES.add("contrast")  # the level relative to the bin's mean
_FIRST_BEAM_SHARE = FEATURES.add("first_beam_share")  # of the unit's power
_SECOND_BEAM_SHARE = FEATURES.add("second_beam_share")
_OWN_MASK = FEATURES.add("own_mask")  # from the EM
_OTHERS_MASK = FEATURES.add("others_mask")
_RATIO_MASK = FEATURES.add("ratio_mask")
_BEAM_CONTRAST = FEATURES.add("beam_contrast")  # how well the beamformer separates in this bin
_FREQUENCY = FEATURES.add("frequency")
_SECOND_PASS = FEATURES.add("second_pass")

SIZE = 1536  # samples of a window at 16 kHz
BANDS_BY_ITERATION = (1, 1, 4, 16, 64, 128, 128)  # the network gains nothing from a longer EM
PATCH = 4  # the network reads this many neighbouring bins as one group
PASSES = 2
_DIAGONAL_LOADING = 1e-5
_POWER_FLOOR = np.float32(1e-6)  # relative to the mean power


def compute_features(
    spectra: Spectra, frequencies: Floats, masks: Floats, ratio_mask: Floats, second_pass: bool
) -> tuple[Spectra, Floats]:
    """Compute one source's first beam, and the network's features (10, bins, frames).

    Args:
        spectra: (2, bins, frames), with a mean power near 1.
        frequencies: (bins,) in Hz.
        masks: (2, bins, frames) from the EM: the mask of this source, and the sum of the other sources' masks.
        ratio_mask: (bins, frames) the source's share of the power, as far as it is known.
        second_pass: whether `ratio_mask` comes from the network.
    """
    power = power_of(spectra) + _POWER_FLOOR
    beam, contrast = gev_beam(spectra, np.square([ratio_mask, 1 - ratio_mask]) / np.sqrt(power), _DIAGONAL_LOADING)
    features = np.empty((FEATURES.size, *power.shape), np.float32)
    level = np.log(power)
    features[_LEVEL] = 0.25 * level + 0.7
    features[_CONTRAST] = 0.4 * (level - np.log(power.mean(axis=1, keepdims=True))) + 1
    features[_FIRST_BEAM_SHARE] = 0.6 * np.log(power_of(beam) / power + np.float32(3e-3)) + 0.7
    features[_SECOND_BEAM_SHARE] = 0.6 * np.log(power_of(spectra - beam) / power + np.float32(3e-3)) + 0.7
    features[_OWN_MASK], features[_OTHERS_MASK] = 2 * masks - 1
    features[_RATIO_MASK] = 0.5 * np.log((ratio_mask + np.float32(0.01)) / (np.float32(1.01) - ratio_mask))
    features[_BEAM_CONTRAST] = 0.4 * np.log(contrast)[:, None] - 1.2
    features[_FREQUENCY] = np.log(frequencies[:, None] / 1000 + 0.1)
    features[_SECOND_PASS] = second_pass - 0.5
    return beam, features


def initial_masks(masks: Floats, talkers: int) -> tuple[Floats, Floats]:
    """Make each talker's `masks` and `ratio_mask` for `compute_features`. The garbage source is shared evenly."""
    own = masks[:talkers]
    claimed = own.sum(axis=0)
    return np.stack([own, claimed - own], axis=1), np.clip(own + (1 - claimed) / talkers, 0, 1)


def mix_beams(spectra: Spectra, beam: Spectra, gains: Floats) -> Spectra:
    """Add the first and the second beam, weighted by `gains` (2, bins, frames)."""
    return gains[1] * spectra + (gains[0] - gains[1]) * beam


def ratio_mask_of(spectra: Spectra, estimate: Spectra) -> Floats:
    """Compute an estimate's share of the power in each unit."""
    own = power_of(estimate)
    return own / (own + power_of(spectra - estimate) + np.float32(1e-12))


def network_gains(session: Session, features: Floats) -> Floats:
    """Run the network: from features (10, bins, frames) to gains (2, bins, frames)."""
    bins = features.shape[1]
    padded = np.pad(features, ((0, 0), (0, -bins % PATCH), (0, 0)), "edge")
    gains = session.run(None, {"features": padded[None]})[0]
    return gains.reshape(2, PATCH, -1, features.shape[2]).swapaxes(1, 2).reshape(2, -1, features.shape[2])[:, :bins]


def _session_of(model: Model) -> Session:
    return model.session("separator", {"features": (1, FEATURES.size, None, None)})


def _probe(model: Model) -> dict[str, Floats]:
    """Run the features and the network on the probe audio. The left ear's power share stands in for the EM's masks."""
    stft = Stft(SIZE, RATE)
    spectra = stft.analyse(probe_audio())[:, 1:65]
    left = squared(spectra[0]) / (power_of(spectra) + _POWER_FLOOR)
    pairs, ratio_masks = initial_masks(np.array([0.9 * left, 0.6 * (1 - left)]), 2)
    features = compute_features(spectra, stft.frequencies[1:65], pairs[0], ratio_masks[0], second_pass=True)[1]
    return FEATURES.split(features, 0) | {"gains": network_gains(_session_of(model), features)}


SPEC = NetworkSpec("separator", list(FEATURES.rows), _probe)


def refine(model: Model, spectra: Spectra, frequencies: Floats, masks: Floats, talkers: int) -> tuple[Spectra, Floats]:
    """Return each talker's spectra, which add up to `spectra`, and their ratio masks (talkers, bins, frames)."""
    scale = np.float32(np.sqrt(power_of(spectra).mean()) + 1e-20)
    spectra = spectra / scale
    pairs, ratio_masks = initial_masks(masks, talkers)
    estimates = np.empty((talkers, *spectra.shape), np.complex64)
    for number in range(PASSES):
        # With two talkers, the input minus the first is a good enough estimate of the second to steer the next pass.
        first_only = talkers == 2 and number < PASSES - 1
        for i in range(1 if first_only else talkers):
            beam, features = compute_features(spectra, frequencies, pairs[i], ratio_masks[i], number > 0)
            estimates[i] = mix_beams(spectra, beam, network_gains(_session_of(model), features))
        if first_only:
            estimates[1] = spectra - estimates[0]
        # The difference between the input and the estimates' sum is shared out in proportion to their magnitudes.
        weights = np.sqrt(power_of(estimates)) + np.float32(1e-9)
        estimates += (weights / weights.sum(axis=0))[:, None] * (spectra - estimates.sum(axis=0))
        ratio_masks = np.array([ratio_mask_of(spectra, estimate) for estimate in estimates])
    return estimates * scale, ratio_masks / np.maximum(ratio_masks.sum(axis=0), 1)
