"""Each kernel against its twin in scripts/support/reference.py, or against SciPy."""

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal

from rtloc import Model
from rtloc.dsp import gammatone, nmf, resample
from rtloc.dsp.stft import magnitudes_of
from rtloc.frontend.analyser import Analyser
from rtloc.grid import FRAME_CUES, ONSET_CUES
from rtloc.jit import simd
from rtloc.localization.weighted.combiners import Apab
from scripts.support import reference
from scripts.support.helpers import RATE, at_ears, clip, talker


def conditioned(audio, rate):
    """What the front end makes of audio at 16 kHz, (samples, 2)."""
    hops = [evidence.hops["audio"].copy() for evidence in Analyser(rate, cue_sets=1).push(audio)]
    return np.concatenate(hops).transpose(0, 2, 1).reshape(-1, 2)


@pytest.fixture(scope="module")
def analysed():
    evidence = Analyser().analyse_whole(clip()[:RATE])
    return evidence, np.pad(evidence.hops["audio"].transpose(1, 0, 2).reshape(2, -1), ((0, 0), (320, 0)))


@numba.njit
def vector_log(values, out):
    simd.store(out, 0, simd.log(simd.load(values, 0)))


@given(st.lists(st.floats(-80, 80), min_size=32, max_size=32))
def test_vector_logarithm_matches_numpy(exponents):
    values, out = np.exp(exponents).astype(np.float32), np.empty(32, np.float32)
    vector_log(values, out)
    np.testing.assert_allclose(out, np.log(values, dtype=float), atol=1e-5, rtol=1e-6)


@pytest.mark.parametrize("band", [3, 12, 24])
def test_band_has_the_response_of_scipys_gammatone(band):
    centre = gammatone.CENTRES[band]
    frequencies = centre + np.linspace(-1, 1, 21) * (24.7 + centre / 9.26)
    theirs = abs(signal.freqz(*signal.gammatone(centre, "fir", numtaps=4000, fs=RATE), frequencies, fs=RATE)[1]) ** 2
    np.testing.assert_allclose(gammatone.power_response(frequencies)[:, band], theirs / theirs.max(), atol=0.01)


def test_cues_match_the_reference(analysed):
    evidence, samples = analysed
    bands = reference.gammatone(samples, np.zeros((32, 2, 4), complex))
    for hop in (5, 40, 77, 99):
        end = 320 + 160 * (hop + 1)
        np.testing.assert_allclose(
            evidence.cues[hop, FRAME_CUES].T, reference.cues(bands[..., end - 336 : end]), atol=2e-3
        )


def test_spectrum_and_magnitudes_match_the_reference(analysed):
    evidence, samples = analysed
    for hop in (0, 50, 99):
        frame = samples[:, 160 * (hop + 1) : 160 * (hop + 3)]
        spectrum = evidence.hops["spectrum"][hop]
        np.testing.assert_allclose(spectrum[:, 0] + 1j * spectrum[:, 1], reference.spectrum(frame), atol=1e-5)
        np.testing.assert_allclose(evidence.hops["magnitudes"][hop], reference.magnitudes(frame), rtol=2e-3)
    np.testing.assert_allclose(magnitudes_of(samples[:, 320:]), evidence.hops["magnitudes"], rtol=1e-5)


def test_left_ear_leading_peaks_above_the_middle_lag():
    noise = np.random.default_rng(0).standard_normal(RATE)
    cues = Analyser().analyse_whole(np.column_stack([2 * noise, np.roll(noise, 5)])).cues[20:, FRAME_CUES].mean(axis=0)
    assert (cues[:33].argmax(axis=0)[4:] == 16 + 5).all()
    np.testing.assert_allclose(cues[33], np.log(4), atol=0.02)


def test_onset_cues_point_at_a_newcomer_who_is_weaker_than_the_background():
    first, second = np.random.default_rng(0).standard_normal((2, 4 * RATE))
    second *= 0.8 * (np.arange(4 * RATE) > 3.6 * RATE)
    audio = np.column_stack([first + np.roll(second, 6), np.roll(first, 8) + second])
    plain, rise = Analyser().analyse_whole(audio).cues[370:, :, :33, 10:28].mean(axis=(0, 3))[[FRAME_CUES, ONSET_CUES]]
    assert plain.argmax() == 16 + 8
    assert rise.argmax() == 16 - 6


@pytest.mark.parametrize("rate", [8000, 11025, 16000, 22050, 44100, 44101, 48000, 96000, 191999, 192000])
def test_resampled_tone_is_the_same_tone_delayed_as_declared(rate):
    def tones(time):
        return np.sin(2 * np.pi * time[:, None] * [1000, 2900])

    out = conditioned(tones((np.arange(int(1.3 * rate)) + 1) / rate), rate)[4000:]
    high_pass = signal.freqz([1, -1], [1, 2 * np.pi * 20 / rate - 1], [1000, 2900], fs=rate)[1]
    time = (np.arange(4000, 4000 + len(out)) + 1) / RATE - resample.delay(rate)
    expected = (high_pass * np.exp(2j * np.pi * time[:, None] * [1000, 2900])).imag
    np.testing.assert_allclose(out, expected, atol=4e-3)


def test_resampling_adds_under_3_ms_at_every_rate():
    assert max(resample.delay(rate) for rate in range(8000, 192001, 400)) < 0.003


def test_resampling_keeps_ultrasound_out():
    whistle = np.sin(2 * np.pi * np.arange(48000)[:, None] * [9500, 20000] / 48000)
    assert abs(conditioned(whistle, 48000)[1000:]).max() < 2e-3


@pytest.mark.parametrize(("speech_atoms", "masker_atoms"), [(64, 16), (8, 2), (30, 40)])
def test_online_nmf_matches_the_reference(speech_atoms, masker_atoms):
    atoms = np.random.default_rng(0).random((speech_atoms, 32)) ** 4
    state = nmf.start(atoms / np.linalg.norm(atoms, axis=1, keepdims=True), masker_atoms, 0.08, 0.01)
    twin = reference.OnlineNmf(state)
    magnitudes = magnitudes_of(clip()[8000:16000].T)
    parts = np.zeros((2, len(magnitudes), 32), np.float32)
    nmf.separate_hops_online(state, magnitudes, *parts)
    expected = np.array([twin.separate(frame.sum(axis=0)) for frame in magnitudes]).transpose(1, 0, 2)
    np.testing.assert_allclose(parts, expected, atol=2e-3 * expected.max())


def test_offline_nmf_matches_the_reference_and_finds_the_masker():
    rng = np.random.default_rng(0)
    speech = np.eye(32)[:4] * 0.8 + np.eye(32)[4:8] * 0.6
    masker = np.outer(rng.random(200), np.r_[np.zeros(12), np.ones(20)])
    frames = rng.random((200, 4)) ** 3 @ speech * 3 + masker + 1e-3
    state = nmf.start(speech, 1, 0.0, 0.1)
    atoms, sparsity = state["atoms"][0, :5].astype(float), state["sparsity"][0, :5]
    found = nmf.factorise(state, frames, 60)[1]
    scaled, activations = frames / np.sqrt(np.square(frames).sum() / 200) + 1e-6, np.full((200, 5), 0.2)
    for _ in range(60):
        activations = reference.update_activations(atoms, scaled, activations, sparsity, 1)
        free = activations[:, 4:].T
        atoms[4:] = reference.update_atoms(atoms[4:], free @ scaled, free @ activations @ atoms)
    np.testing.assert_allclose(state["atoms"][0, :5], atoms, atol=1e-3)
    assert np.corrcoef(found.ravel(), masker.ravel())[0, 1] > 0.9


def test_apab_gain_matches_the_reference():
    noise = at_ears(np.random.default_rng(0).standard_normal(len(talker(30))), -40, rms=0.02)
    frames = Analyser(cue_sets=1).analyse_whole(np.concatenate([noise[:8000], talker(30) + noise])).hops
    noise_power, clean, stuck, expected = frames["power"][0].astype(float), 0.0, 0.0, []
    for hop, power in enumerate(frames["power"].astype(float)):
        if hop < 15:
            noise_power = noise_power + (power - noise_power) / (hop + 1)
        else:
            present = 1 / (1 + (1 + 10**1.5) * np.exp(-power / noise_power * 10**1.5 / (1 + 10**1.5)))
            stuck = 0.936 * stuck + 0.064 * present
            present = np.where(stuck > 0.99, np.minimum(present, 0.99), present)
            noise_power = 0.87 * noise_power + 0.13 * ((1 - present) * power + present * noise_power)
        gamma = power / noise_power
        xi = np.maximum(0.975 * clean / noise_power + 0.025 * np.maximum(gamma - 1, 0), 10**-2.5)
        clean = power * (xi / (1 + xi)) ** 2
        expected.append(np.minimum(reference.BIN_WEIGHTS @ clean.sum(0) / (reference.BIN_WEIGHTS @ power.sum(0)), 1))
    gains = Apab(Model.load(), "apab").masks(frames)
    assert abs(gains - expected).max() < 0.01
    assert np.median(gains[30:50]) < 0.05
    assert gains[50:].max() > 0.95
