"""The tracker's features against their definitions, in NumPy on whole sequences, and against known sounds."""

import numpy as np
import pytest
from scipy import signal, stats

from rtloc import Model
from rtloc.frontend.frontend import evidence_of
from rtloc.jit.compile import new_state
from rtloc.localization.tracker import features
from scripts.support import reference
from scripts.support.helpers import RATE, at_ears, clip


def features_of(audio):
    """The evidence, and each feature by name as (hops, ...)."""
    evidence = evidence_of(Model.load(), audio, check_channels=False)
    inputs = np.zeros(len(evidence.hops), features.INPUTS)
    features.compute_features(new_state(features.STATE), evidence.hops, evidence.cues, evidence.posterior, inputs)
    by_name = features.by_name(inputs)
    for name in features.EVIDENCE_FEATURES.rows:
        by_name[name] = by_name[name].swapaxes(1, 2)
    return evidence, {name: values[0] if len(values) == 1 else values.T for name, values in by_name.items()}


def running_mean(values, alpha=0.01):
    """A plain mean at first, and an exponential one from 1 / alpha values on."""
    means, mean = [], 0.0
    for count, value in enumerate(values, 1):
        mean = mean + (value - mean) * max(alpha, 1 / count)
        means.append(mean)
    return np.array(means)


def assert_all_close(actual, expected, tolerance=2e-3):
    for name, values in expected.items():
        np.testing.assert_allclose(actual[name], values, atol=tolerance, err_msg=name)


@pytest.fixture(scope="module")
def analysed():
    return features_of(clip()[: 2 * RATE])


def test_level_features_match_their_definitions(analysed):
    evidence, actual = analysed
    power = np.square(evidence.hops["magnitudes"], dtype=float).sum(axis=1)
    level, total = np.log(power), running_mean(power.sum(axis=1))
    contrast = level - running_mean(level)
    target, masker = (np.square(evidence.hops[name], dtype=float) for name in ("target", "masker"))
    bounded = {
        "level": 0.25 * np.log(32 * power / total[:, None]) + 0.6,
        "contrast": 0.5 * contrast,
        "attack": 1.2 * (level - running_mean(level, 0.3)),
        "modulation_depth": running_mean(abs(contrast)) - 1,
        "onset_strength": 0.8 * evidence.hops["onset_strength"],
        "nmf_mask": 2 * target / (target + masker) - 1,
        "hop_level": 0.5 * np.log(power.sum(axis=1) / total),
        "warm_up": 0.5 * np.log(np.maximum(100 / np.arange(1, 201), 1)),
        "coherence": -0.7 * np.log(1.01 - evidence.cues[:, 0, :33].max(axis=1).clip(0, 1)) - 1.2,
    }
    assert_all_close(actual, {name: values.clip(-4, 4) for name, values in bounded.items()})


def test_direction_features_match_their_definitions(analysed):
    evidence, actual = analysed
    p, q = evidence.posterior.astype(float).swapaxes(0, 1) + 1e-3  # each is (hops, directions, bands)
    mean, before = running_mean(p), np.concatenate([0 * p[:1], p[:-1]])
    # For each band, the weights of the other bands that have an onset.
    others = actual["onset_strength"].clip(0, 1)[:, :, None] * (1 - np.eye(32))

    def agreement(first, second):
        return 0.7 * np.log(37 * (first * second).sum(axis=1) + 0.05)

    def centred_log(posterior):
        return 0.25 * np.log(posterior / stats.gmean(posterior, axis=1, keepdims=True))

    expected = {
        "entropy": 1.5 * (p * np.log(37 * p)).sum(axis=1) - 1.2,
        "onset_entropy": 1.5 * (q * np.log(37 * q)).sum(axis=1) - 1.2,
        "familiarity": agreement(p, mean),
        "onset_familiarity": agreement(q, mean),
        "persistence": agreement(p, before),
        "commonness": agreement(p, mean.mean(axis=2, keepdims=True)),
        "onset_consensus": agreement(q, q @ others / (others.sum(axis=1, keepdims=True) + 0.01)),
        "log_posterior": centred_log(p),
        "onset_log_posterior": centred_log(q),
        "posterior": 3 * (p - 1 / 37),
    }
    assert_all_close(actual, expected)


def test_mahalanobis_distance_matches_a_solved_quadratic_form(analysed):
    evidence, actual = analysed
    spectra = evidence.hops["spectrum"].astype(float)
    covariance, expected = np.zeros((256, 2, 2), complex), []
    for hop, x in enumerate((spectra[:, :, 0] + 1j * spectra[:, :, 1]).swapaxes(1, 2), 1):
        outer = x[:, :, None] * x[:, None].conj()
        trace = np.trace(covariance + 1e-6 * outer, axis1=1, axis2=2).real
        loaded = covariance + 3e-4 * trace[:, None, None] * np.eye(2)
        distance = np.vecdot(x, np.linalg.solve(loaded, x[..., None])[..., 0]).real / 2
        distance = np.minimum(distance, 1e3) + 1e-3
        expected.append(np.log(reference.BIN_WEIGHTS @ distance / reference.BIN_WEIGHTS.sum(axis=1)))
        weight = np.minimum(4 / distance, 1) if hop > 10 else np.ones(256)
        covariance += (weight[:, None, None] * outer - covariance) * max(0.01, 1 / hop)
    np.testing.assert_allclose(actual["mahalanobis_distance"], (0.7 * np.array(expected)).clip(-4, 4), atol=0.01)


def test_mahalanobis_distance_shows_a_source_that_is_too_weak_to_change_the_level():
    noise, newcomer = np.random.default_rng(0).standard_normal((2, 3 * RATE))
    actual = features_of(
        at_ears(noise, -40) + at_ears(newcomer, 40, 0.01) * (np.arange(3 * RATE) > 2.5 * RATE)[:, None]
    )[1]
    before, after = slice(200, 250), slice(252, 262)
    assert abs(actual["contrast"][after].mean() - actual["contrast"][before].mean()) < 0.1
    assert actual["mahalanobis_distance"][after].mean() > actual["mahalanobis_distance"][before].mean() + 0.7


def test_fine_spectrum_matches_an_fft_of_the_decimated_sound(analysed):
    evidence, actual = analysed
    samples = np.pad(np.hstack(list(evidence.hops["audio"])).reshape(2, -1, 2).sum(axis=2), ((0, 0), (240, 0)))
    windows = (samples[:, 80 * hop : 80 * hop + 320] for hop in range(200))
    level = np.log([np.square(abs(reference.spectrum(window))).sum(axis=0)[:128] for window in windows])
    contrast = (level - running_mean(level)).clip(-8, 12)
    excess = np.maximum(contrast + 0.5, 0).mean(axis=1) - 1
    assert_all_close(actual, {"fine_spectrum": 0.4 * contrast[:, 4:68], "spectral_excess": excess})


def after_quiet(sound):
    """The features of the first 0.3 s of a sound that starts in a weak noise."""
    noise = 1e-3 * np.random.default_rng(0).standard_normal((2 * RATE, 2))
    actual = features_of(noise + 0.03 * np.pad(sound, (3 * RATE // 2, 0))[:, None])[1]
    return {name: values[160:190] for name, values in actual.items()}


def harmonics(pitch):
    return sum(np.cos(2 * np.pi * number * np.cumsum(pitch) / RATE) for number in range(1, 15)) / 3


@pytest.mark.parametrize("hertz", [90, 140, 220, 380])
def test_pitch_is_that_of_a_harmonic_sound(hertz):
    voiced = after_quiet(harmonics(np.full(RATE // 2, hertz)))
    noisy = after_quiet(np.random.default_rng(1).standard_normal(RATE // 2))
    np.testing.assert_allclose(75 * (420 / 75) ** ((16 * voiced["pitch"] + 32) / 63), hertz, rtol=0.03)
    assert voiced["pitch_strength"].min() > noisy["pitch_strength"].max()
    assert voiced["harmonicity"][:, 2:12].mean() > noisy["harmonicity"][:, 2:12].mean() + 0.5


def test_pitch_that_glides_is_less_stable_than_one_that_stays():
    steady = after_quiet(harmonics(np.full(RATE // 2, 150)))
    gliding = after_quiet(signal.sawtooth(2 * np.pi * np.cumsum(np.geomspace(110, 300, RATE // 2)) / RATE))
    for name in ("short_pitch_stability", "long_pitch_stability"):
        assert steady[name].mean() > gliding[name].mean() + 0.2
    assert gliding["short_pitch_stability"].mean() + 1.5 > gliding["long_pitch_stability"].mean() + 1


def test_digital_silence_gives_its_flag_alone():
    actual = features_of(np.zeros((800, 2)))[1]
    assert [name for name, values in actual.items() if values.any()] == ["digital_silence"]
