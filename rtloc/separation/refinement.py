"""The method `refined`: the EM's masks steer two beams for each source, and a network says how much of each to take.

In a dry room the first beam alone holds the source. In a reverberant one, what the network knows of speech and decay
does most of the work. The constants of `describe` are part of a trained network: changing one needs a new model format.
"""

import numpy as np

from rtloc.dsp.beamformer import first_beam
from rtloc.grid import Floats
from rtloc.model.onnx_session import Session
from rtloc.separation.stft import Spectra, power_of

FEATURES = 10
INPUT_SHAPES: list[list[int | str]] = [[1, FEATURES, "bins", "frames"]]
SIZE = 1536  # samples of a window at 16 kHz
BANDS_BY_ITERATION = (1, 1, 4, 16, 64, 128, 128)  # the network gains nothing from a longer EM
PATCH = 4  # the network reads the bins in fours
PASSES = 2
_LOADING = 1e-5
_QUIET = np.float32(1e-6)  # of the mean power


def describe(
    spectra: Spectra, frequencies: Floats, masks: Floats, share: Floats, again: bool
) -> tuple[Spectra, Floats]:
    """One source's first beam, and the network's features (10, bins, frames).

    Args:
        spectra: (2, bins, frames), with a mean power near 1.
        frequencies: (bins,) in Hz.
        masks: (2, bins, frames) from the EM: the source's, and the other sources' together.
        share: (bins, frames) the source's share of the power, as far as it is known.
        again: whether `share` comes from the network.
    """
    power = power_of(spectra) + _QUIET
    beam, contrast = first_beam(spectra, np.square([share, 1 - share]) / np.sqrt(power), _LOADING)
    features = np.empty((FEATURES, *power.shape), np.float32)
    level = np.log(power)
    features[0] = 0.25 * level + 0.7
    features[1] = 0.4 * (level - np.log(power.mean(axis=1, keepdims=True))) + 1
    features[2] = 0.6 * np.log(power_of(beam) / power + np.float32(3e-3)) + 0.7
    features[3] = 0.6 * np.log(power_of(spectra - beam) / power + np.float32(3e-3)) + 0.7
    features[4:6] = 2 * masks - 1
    features[6] = 0.5 * np.log((share + np.float32(0.01)) / (np.float32(1.01) - share))
    features[7] = 0.4 * np.log(contrast)[:, None] - 1.2
    features[8] = np.log(frequencies[:, None] / 1000 + 0.1)
    features[9] = again - 0.5
    return beam, features


def first_shares(masks: Floats, talkers: int) -> tuple[Floats, Floats]:
    """From the EM's masks, each talker's `masks` and `share` for `describe`. What garbage took is shared evenly."""
    own, claimed = masks[:talkers], masks[:talkers].sum(axis=0)
    return np.stack([own, claimed - own], axis=1), np.clip(own + (1 - claimed) / talkers, 0, 1)


def blend(spectra: Spectra, beam: Spectra, gains: Floats) -> Spectra:
    """So much of the first beam and so much of the second, by `gains` (2, bins, frames)."""
    return gains[1] * spectra + (gains[0] - gains[1]) * beam


def share_of(spectra: Spectra, estimate: Spectra) -> Floats:
    """An estimate's share of the power in each unit."""
    own = power_of(estimate)
    return own / (own + power_of(spectra - estimate) + np.float32(1e-12))


def network_gains(session: Session, features: Floats) -> Floats:
    """Run the network: from features (10, bins, frames) to gains (2, bins, frames)."""
    bins = features.shape[1]
    padded = np.pad(features, ((0, 0), (0, -bins % PATCH), (0, 0)), "edge")
    gains = session.run(None, {"features": padded[None]})[0]
    return gains.reshape(2, PATCH, -1, features.shape[2]).swapaxes(1, 2).reshape(2, -1, features.shape[2])[:, :bins]


def refine(
    session: Session, spectra: Spectra, frequencies: Floats, masks: Floats, talkers: int
) -> tuple[Spectra, Floats]:
    """Each talker's spectra, which add up to `spectra`, and their shares of the power (talkers, bins, frames)."""
    scale = np.float32(np.sqrt(power_of(spectra).mean()) + 1e-20)
    spectra = spectra / scale
    pairs, shares = first_shares(masks, talkers)
    estimates = np.empty((talkers, *spectra.shape), np.complex64)
    for number in range(PASSES):
        # Of two talkers, each is the other's rest. That is good enough to steer the next pass.
        pair = talkers == 2 and number < PASSES - 1
        for i in range(talkers - pair):
            beam, features = describe(spectra, frequencies, pairs[i], shares[i], number > 0)
            estimates[i] = blend(spectra, beam, network_gains(session, features))
        if pair:
            estimates[1] = spectra - estimates[0]
        # What is left over, or taken twice, goes to the talkers by their magnitudes.
        weights = np.sqrt(power_of(estimates)) + np.float32(1e-9)
        estimates += (weights / weights.sum(axis=0))[:, None] * (spectra - estimates.sum(axis=0))
        shares = np.array([share_of(spectra, estimate) for estimate in estimates])
    return estimates * scale, shares / np.maximum(shares.sum(axis=0), 1)
