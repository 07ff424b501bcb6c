"""Beam steering, filter design and the filters on made-up masks and gains, against linear algebra and SciPy."""

import numpy as np
import pytest
from scipy import linalg, signal

from rtloc.aid import beam_steering, engagement, fast_gains
from rtloc.aid.audio_path import AudioPath
from rtloc.aid.beams import BEAM_GAIN, FREQUENCIES, MASK, OWN_VOICE, POINTS, RESIDUAL_GAIN
from rtloc.aid.controls import CONTROLS, Fitting
from rtloc.aid.exchange import Exchange
from rtloc.aid.filter_design import delay_at, steering_layout
from rtloc.frontend.analysis import HOP_RECORD
from rtloc.grid import AZIMUTHS
from rtloc.jit.compile import new_state
from rtloc.localization.result import RESULT
from rtloc.localization.tracker import features, network

SOURCES = np.array([[1, 0.6 * np.exp(-1j), 0.9j, -0.5], [0.5, np.exp(0.8j), -0.7, 0.8j]])  # the target, and another
TALK, WARNING, NEITHER, SONG = np.float32([[9, -9, -9], [9, 9, -9], [-9, -9, -9], [4, -9, 4]])


def steered(spectra, masks, own_voice=0):
    """The projections (points, ears, microphones) after `spectra` (hops, bins, microphones), with a mask a hop."""
    microphones = np.arange(spectra.shape[2])
    state = beam_steering.fresh_state(32, np.array([microphones, np.roll(microphones, -1)]))
    tracked = np.zeros((1, 2, 37, 32), np.float32), new_state(features.INPUTS), new_state(network.OUTPUTS)
    for spectrum, mask, own in zip(spectra, masks, np.broadcast_to(own_voice, len(masks)), strict=True):
        parts = np.ascontiguousarray(np.stack([spectrum.real.T, spectrum.imag.T], axis=1), np.float32)
        beam_steering.compute_features(state, parts, *tracked, 0, AZIMUTHS, np.nan)
        state["beams"]["outputs"][0, [MASK, OWN_VOICE]] = [[mask], [own]]
        beam_steering.steer(state, new_state(HOP_RECORD, has_signal=True), 0)
    return np.einsum("empf,p->fem", state["beams"]["projection"][0], [1, 1j])


def two_sources(microphones, noise):
    """The target and the interferer take turns. Returns the spectra, and whether each hop is the target's."""
    draws = np.random.default_rng(0).standard_normal((60, 256, 1 + microphones, 2)) @ [1, 1j]
    is_target = np.arange(60) % 3 == 0
    vectors = np.where(is_target[:, None, None], *SOURCES[:, :microphones])
    return draws[..., :1] * vectors + noise * draws[..., 1:], is_target


@pytest.mark.parametrize("microphones", [2, 4])
def test_first_beam_keeps_the_target_at_both_ears_and_cancels_the_interferer(microphones):
    projections = steered(*two_sources(microphones, 1e-3))
    target, interferer = SOURCES[:, :microphones]
    np.testing.assert_allclose(projections @ target, np.tile(target[:2], (POINTS, 1)), atol=0.01)
    assert abs(projections @ interferer).max() < 0.01


@pytest.mark.parametrize(("microphones", "loading"), [(2, 3e-4), (4, 3e-5)])
def test_projection_is_on_the_first_generalized_eigenvector(microphones, loading):
    spectra, is_target = two_sources(microphones, 0.5)
    masks = np.where(is_target, 0.9, 0.2)
    projections = steered(spectra, masks)
    for point in (0, 31, 50, 126):
        x = spectra[:, 2 * point : 2 * point + 3]
        weights = 0.994 ** np.arange(59, -1, -1)[:, None] * [0.5, 1, 0.5] / np.linalg.norm(x, axis=2)
        covariances = (np.einsum("t,tk,tka,tkb->ab", mask**2, weights, x, x.conj()) for mask in (masks, 1 - masks))
        target, interference = (each / each.trace() + loading * np.eye(microphones) for each in covariances)
        best = linalg.eigh(target, interference)[1][:, -1]  # scaled so that best' interference best is 1
        np.testing.assert_allclose(projections[point], np.outer(interference @ best, best.conj())[:2], atol=1e-4)


def test_mask_that_tells_nothing_splits_the_sound_evenly():
    projections = steered(two_sources(2, 0.5)[0], np.full(60, 0.5))
    np.testing.assert_allclose(projections, np.tile(np.eye(2) / 2, (POINTS, 1, 1)), atol=1e-4)


def test_wearers_own_voice_does_not_steer_the_beams():
    spectra, is_target = two_sources(2, 0.1)
    louder = np.concatenate([spectra, 30 * spectra[:, :, :1].repeat(2, axis=2)])
    masks, is_own = np.r_[is_target, np.ones(60)], np.arange(120) >= 60
    np.testing.assert_allclose(steered(louder, masks, is_own), steered(spectra, is_target), atol=1e-3)


def steered_path(rate, microphones=2):
    """An audio path with no fast gains, whose 64 slots are due in turn. Their beams have the gains 0.9 and 0.2."""
    exchange = Exchange(rate, microphones)
    exchange.mailbox["hops"], exchange.latest[0] = np.arange(64), 63
    beams = exchange.slots["beams"]
    beams["ears"], beams["interference"] = (0, 1), 1
    beams["outputs"][:, BEAM_GAIN], beams["outputs"][:, RESIDUAL_GAIN] = 0.9, 0.2
    return exchange, AudioPath(exchange, fast_gains.load_weights(None), 0, None, howling_guard=False)


def filtered(path, audio):
    out = np.empty((len(audio), 2), np.float32)
    path.process(np.ascontiguousarray(audio, np.float32), out)
    return out


def response(path, rate, microphones, hertz):
    """(frequencies, ear, source), without the aid's delay."""
    clicks = np.zeros((1 + microphones, rate // 10, microphones))
    clicks[1:, 0] = 0.01 * np.eye(microphones)
    impulses = filtered(path, clicks.reshape(-1, microphones)).reshape(1 + microphones, -1, 2)[1:] / 0.01
    times = (np.arange(rate // 10) - delay_at(rate)) / rate
    return np.einsum("fn,sne->fes", np.exp(-2j * np.pi * np.outer(hertz, times)), impulses)


@pytest.mark.parametrize(("rate", "microphones"), [(16000, 2), (44100, 2), (48000, 4)])
@pytest.mark.parametrize("depth", [0, 0.4, 1])
def test_filters_give_each_beam_its_gain(rate, microphones, depth):
    def projection(hertz):  # on a source that reaches each further microphone 0.1 ms later
        vector = np.exp(-2j * np.pi * hertz * 1e-4 * np.arange(microphones))
        return np.outer(vector[:2], vector.conj()) / microphones

    exchange, path = steered_path(rate, microphones)
    matrices = np.stack([projection(hertz) for hertz in FREQUENCIES], axis=-1)
    exchange.slots["beams"]["projection"] = np.stack([matrices.real, matrices.imag], axis=2)
    exchange.slots["depth"] = depth
    hertz, natural = [500, 1000, 3000, 6000], np.eye(2, microphones)
    enhanced = np.array([0.9 * projection(each) + 0.2 * (natural - projection(each)) for each in hertz])
    expected = depth * enhanced + (1 - depth) * natural
    np.testing.assert_allclose(response(path, rate, microphones, hertz), expected, atol=0.015)


def test_each_hops_steering_fades_in_5_ms_after_it_and_late_ones_are_counted():
    exchange, path = steered_path(16000)
    rng = np.random.default_rng(0)
    gains, audio = rng.uniform(0.1, 1, 64), rng.normal(0, 0.1, (3200, 2))
    exchange.slots["beams"]["outputs"][:, :MASK] = gains[:, None, None]
    exchange.slots["depth"], exchange.latest[0] = 1, 12  # the side chain stops there
    knots = (160 * np.arange(1, 13)[:, None] + [80, 160]).ravel()
    gain = np.interp(np.arange(3200) - 19, knots, gains[:13].repeat(2)[1:-1])  # the limiter looks 19 samples ahead
    np.testing.assert_allclose(filtered(path, audio)[876:], (gain[76:, None] * audio[:-76])[800:], atol=1e-5)
    assert path.state["late"][0] == 7


def test_enhancement_fades_out_when_the_side_chain_has_stopped():
    exchange, path = steered_path(16000)
    exchange.slots["depth"], exchange.latest[0] = 1, 0
    levels = filtered(path, np.full((19200, 2), 0.1))[[7000, 12000, 18000], 0] / 0.1
    np.testing.assert_allclose(levels, [0.2, 0.6, 1], atol=0.02)


@pytest.mark.parametrize("rate", [8000, 16000, 44100, 192000])
def test_fast_gains_measure_a_tones_power_alike_at_any_rate_and_with_any_offset(rate):
    def first_beams_power(rate, offset):
        exchange, path = steered_path(rate)
        exchange.slots["beams"]["projection"][:, 0, 0, 0] = 1
        filtered(path, offset + 0.01 * np.sin(2 * np.pi * 1000 / rate * np.arange(rate // 10))[:, None] * [1, 0])
        return path.state["fast"]["power"][0, 0]

    reference = first_beams_power(16000, 0)
    assert reference.max() == pytest.approx(
        np.square(0.01 * abs(np.fft.rfft(signal.get_window("hann", 320), 512))).sum() / 2, rel=0.6
    )
    np.testing.assert_allclose(first_beams_power(rate, 0.05), reference, atol=0.15 * reference.max())


def depths(*steps):
    """The depth after each of some runs of hops, which all have the classifier's same logits."""
    state, slot = new_state(engagement.STATE), new_state(steering_layout(2))
    controls = new_state(CONTROLS, strength=1, fitting=Fitting().packed())
    result = []
    for number, (hops, logits) in enumerate([(1, NEITHER), *steps]):
        for _ in range(hops):
            assert engagement.update(
                state, controls, new_state(RESULT), logits, np.zeros((2, 256), "f4"), not number, slot
            )
        result.append(slot["depth"][0])
    return result[1:]


def test_enhancement_sets_in_within_4_hops_holds_through_a_pause_and_then_fades_out():
    steps = (9, NEITHER), (2, TALK), (2, TALK), (149, NEITHER), (50, NEITHER), (50, NEITHER)
    np.testing.assert_allclose(depths(*steps), [0, 0.5, 1, 1, 0.5, 0], atol=1e-6)


def test_warning_ends_the_enhancement_within_7_hops_and_for_2_seconds():
    steps = (9, TALK), (7, WARNING), (40, WARNING), (199, TALK), (4, TALK)
    np.testing.assert_allclose(depths(*steps), [1, 0, 0, 0, 1], atol=1e-6)
    assert depths((9, TALK), (4, WARNING), (30, TALK))[-1] == 1
    assert depths((50, SONG), (9, TALK), (260, SONG)) == [0, 1, 0]
