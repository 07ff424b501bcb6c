"""The EM against plain NumPy and against data drawn from its own model; the STFT and the beams against SciPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, signal, special, stats

from rtloc.dsp.beamformer import gev_beam
from rtloc.separation import em
from rtloc.separation.cues import phat_peaks, unit_cues, whitening
from rtloc.separation.mixture import MODES, Mixture, Options
from rtloc.separation.stft import Stft, Synthesis
from scripts.support.helpers import RATE, talker

STFT = Stft(1024, RATE)


@pytest.fixture(scope="module")
def spectra():
    return STFT.analyse(talker(40, 0)[:24000] + talker(-10, 1)[:24000])


def started(spectra, **options):
    cues = unit_cues(spectra, whitening(spectra))
    return Mixture(STFT.frequencies, phat_peaks(cues, STFT.frequencies, 2), Options(**options)), cues


@pytest.mark.parametrize("garbage", [False, True])
@pytest.mark.parametrize("vectors", [False, True])
@pytest.mark.parametrize("mode", MODES)
def test_likelihood_never_falls(spectra, mode, vectors, garbage):
    mixture, cues = started(spectra, mode=mode, vectors=vectors, garbage=garbage)
    likelihoods = []
    for bands in mixture.options.bands:
        _, sums, likelihood = mixture.expect(cues)
        likelihoods.append(likelihood)
        mixture.maximise(sums, bands)
    rises = np.diff(likelihoods[vectors:])  # the first iteration has no vectors, so its likelihood is another one
    assert rises.min() > -0.5  # float32, over 50,000 units
    assert rises.sum() > 100


@pytest.mark.parametrize("mode", MODES)
def test_e_step_is_equation_9(spectra, mode):
    mixture, cues = started(spectra, mode=mode, bands=(1, 8, None))
    masks, _, likelihood = mixture.fit(cues)

    x = spectra.astype(complex)
    at_ears = cues[:, em.WEIGHT, : x.shape[2]] > 0
    floor = 1e-6 * np.square(np.abs(x)).sum(axis=0)
    level = 10 * np.log10((np.abs(x[0]) ** 2 + floor) / (np.abs(x[1]) ** 2 + floor))
    white = np.einsum("abf,bft->aft", whitening(spectra), x)
    white /= np.linalg.norm(white, axis=0)
    logs = []
    for i, delays in enumerate(mixture.delays):
        turn = np.exp(-2j * np.pi * STFT.frequencies[:, None, None] / RATE * delays[:, None])
        residual = np.angle((x[0] * x[1].conj())[:, None] * turn)
        phase = stats.norm.logpdf(
            residual, mixture.phase_mean[:, i, :, None], np.sqrt(mixture.phase_variance[:, i, :, None])
        )
        phase = np.full_like(phase, -np.log(2 * np.pi)) if i == 2 else phase
        loudness = stats.norm.logpdf(level, mixture.level_mean[:, i, None], np.sqrt(mixture.level_variance[:, i, None]))
        first, real, imaginary = mixture.projector[:, i].T
        projector = np.array([[first, real + 1j * imaginary], [real - 1j * imaginary, 1 - first]])
        distance = np.square(np.abs(white - np.einsum("abf,bft->aft", projector, white))).sum(axis=0)
        vector = -distance / mixture.vector_variance[:, i, None] - np.log(mixture.vector_variance[:, i, None])
        logs.append(
            special.logsumexp(phase + np.log(mixture.prior[:, i, :, None]), axis=1) + loudness * (mode != "00") + vector
        )
    difference = np.abs(masks[..., : x.shape[2]] - special.softmax(logs, axis=0) * at_ears)
    assert np.quantile(difference, 0.995) < 2e-3  # a few phases lie at the wrap, where rounding picks the side
    assert likelihood == pytest.approx((special.logsumexp(logs, axis=0) * at_ears).sum(), rel=5e-3, abs=100)


def test_known_parameters_are_recovered():
    rng, frequencies = np.random.default_rng(0), STFT.frequencies
    delays, levels, phase_spreads, shares = np.array([6, -3]), np.array([5, -4]), np.array([0.2, 0.35]), [0.3, 0.7]
    who = rng.choice(2, (len(frequencies), 256), p=shares)
    phase = 2 * np.pi * frequencies[:, None] / RATE * delays[who] + rng.normal(0, phase_spreads[who])
    ratio = 10 ** (rng.normal(levels[who], 6) / 20) * np.exp(1j * phase)
    spectra = np.array([ratio, np.ones_like(ratio)], np.complex64)

    mixture, cues = started(spectra, mode="11", vectors=False, garbage=False)
    masks = mixture.fit(cues).masks
    order = np.argsort(-mixture.delays[:, 0])
    best = mixture.prior[0].argmax(axis=1)
    assert mixture.delays[[0, 1], best][order].tolist() == delays.tolist()
    assert mixture.prior[0].sum(axis=1)[order] == pytest.approx(shares, abs=0.01)
    assert mixture.level_mean[0, order] == pytest.approx(levels, abs=0.15)
    assert np.sqrt(mixture.level_variance[0]) == pytest.approx([6, 6], abs=0.1)
    assert np.sqrt(mixture.phase_variance[0, [0, 1], best])[order] == pytest.approx(phase_spreads, rel=0.08)
    assert np.mean(masks[order].argmax(axis=0) == who) > 0.95

    spectra[0] = 10 ** (levels[who] / 20) * np.exp(1j * phase)
    unwhitened = np.broadcast_to(np.eye(2, dtype=np.complex64)[..., None], (2, 2, len(frequencies)))
    mixture = Mixture(frequencies, delays, Options(garbage=False))
    mixture.fit(unit_cues(spectra, unwhitened))
    gain = 10 ** (levels / 20)
    cross = gain / (1 + gain**2) * np.exp(2j * np.pi * frequencies[:, None] / RATE * delays)
    true = np.stack([np.broadcast_to(gain**2 / (1 + gain**2), cross.shape), cross.real, cross.imag], axis=2)
    assert np.abs(mixture.projector - true).mean() < 0.015  # in every bin, and with no permutation


def test_spectra_are_scipys(spectra):
    audio = talker(40, 0)[:24000] + talker(-10, 1)[:24000]
    expected = signal.stft(np.pad(audio.T, ((0, 0), (256, 256))), nperseg=1024, noverlap=768)[2] * 512
    assert np.abs(spectra - expected[..., : spectra.shape[2]]).max() < 1e-4


@given(st.sampled_from([8000, 16000, 22050, 44100]), st.integers(1, 60000), st.integers(100, 9000))
def test_blocks_of_spectra_give_the_sound_back(rate, length, piece):
    stft, audio = Stft(1024, rate), np.random.default_rng(length).standard_normal((length, 2), np.float32)
    synthesis = Synthesis(stft, length)
    blocks = [spectra[..., new] for spectra, new in stft.blocks(np.split(audio, range(piece, length, piece)), 20, 6)]
    assert sum(block.shape[2] for block in blocks) == stft.count(length)
    assert np.abs(np.concatenate([synthesis.add(block) for block in blocks]) - audio).max() < 1e-5


def test_first_beam_is_the_generalised_eigenvectors(spectra):
    weights = np.random.default_rng(0).random((2, *spectra.shape[1:]), np.float32) ** 8
    beam, contrast = gev_beam(spectra, weights, 0.0)
    distinct = np.flatnonzero(contrast > 1.3)[::10]
    assert len(distinct) > 20
    for f in distinct:
        x = spectra[:, f].astype(complex)
        values, vectors = linalg.eigh(*((x * w) @ x.conj().T for w in weights[:, f]))
        expected = np.outer(np.linalg.inv(vectors.conj().T)[:, 1], vectors[:, 1].conj() @ x)
        assert np.abs(beam[:, f] - expected).max() < 1e-2 * np.abs(expected).max()
        assert contrast[f] == pytest.approx(values[1] / values[0], rel=1e-2)
