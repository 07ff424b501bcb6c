"""Any microphones, through the public interface. The sounds are plane waves, made without rtloc's geometry."""

import numpy as np
import pytest
import soundfile
from scipy import signal

from rtloc import Estimates, Localizer, Model, RtlocError, locate
from rtloc.grid import wrap
from rtloc.scenes.corpus import read_sound
from rtloc.scenes.heads import Head
from rtloc.scenes.measured_arrays import read_measured_array
from rtloc.scenes.protocol import sounds_in
from rtloc.scenes.rooms import convolve
from scripts.support.helpers import RATE, at_array, ring, sentence

SQUARE = ring(4, 0.064)
UNEVEN = np.array([[0.04, 0.005], [-0.025, 0.045], [-0.02, -0.035]])
RESPEAKER_USB = np.array([[-32, 0], [0, -32], [32, 0], [0, 32]]) / 1000
TETRAHEDRON = 0.03 * np.array([[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]])


def error(estimate, truth):
    return np.abs(wrap(np.subtract(estimate, truth)))


@pytest.mark.parametrize("positions", [UNEVEN, SQUARE, TETRAHEDRON, ring(7, 0.09), ring(16, 0.4)], ids=len)
@pytest.mark.parametrize("azimuth", [0, 37, 90, 180, -178, -115])
def test_an_array_finds_a_talker_anywhere_on_the_circle(positions, azimuth):
    result = locate(at_array(sentence(), azimuth, positions), RATE, microphones=positions)
    assert error(result.overall_azimuth, azimuth) < 3
    assert np.mean(error(result.azimuth[result.active], azimuth) < 5) > 0.95
    assert np.isfinite(result.talkers).sum(axis=1).max() == 1
    assert result.posterior.shape[1] == len(result.directions) == 72
    assert error(result.directions[result.posterior[result.active].mean(axis=0).argmax()], azimuth) <= 5
    assert not result.advice()
    np.testing.assert_array_equal(result.bearing, result.azimuth)


@pytest.mark.parametrize("spacing", [0.02, 0.033, 0.058, 0.08, 0.12, 0.2, 0.3])
@pytest.mark.parametrize("azimuth", [-50, 20])
def test_a_bare_pair_needs_only_its_spacing(spacing, azimuth):
    audio = at_array(sentence(), azimuth, [[0, spacing / 2], [0, -spacing / 2]], noise=0.02)
    result = locate(audio, RATE, microphones=spacing)
    assert result.overall_azimuth == pytest.approx(azimuth, abs=4)
    assert len(result.directions) == 37


@pytest.mark.parametrize("method", ["nmf", "apab", "unweighted", "nmf-offline"])
def test_every_method_works_on_an_array(method):
    result = locate(at_array(sentence(), -150, SQUARE), RATE, method=method, microphones=SQUARE)
    assert error(result.overall_azimuth, -150) < 4
    assert error(np.median(result.azimuth[result.active]), -150) < 4


@pytest.mark.parametrize("positions", [SQUARE, UNEVEN, ring(6, 0.093)], ids=len)
@pytest.mark.parametrize("azimuth", [25, 160, -70])
def test_a_talker_45_degrees_above_the_plane_keeps_the_azimuth(positions, azimuth):
    result = locate(at_array(sentence(), azimuth, positions, elevation=45), RATE, microphones=positions)
    assert error(result.overall_azimuth, azimuth) < 4


def test_a_talker_who_walks_across_180_degrees_keeps_one_track():
    steps = np.array_split(np.tile(sentence(), 2), 30)
    audio = np.concatenate([at_array(part, 150 + 2 * number, SQUARE) * part.std() for number, part in enumerate(steps)])
    result = locate(audio, RATE, microphones=SQUARE)
    assert np.isnan(result.talkers[:, 1:]).all()
    assert result.azimuth[result.active][0] > 140 and -165 < result.azimuth[-1] < -145


def test_two_talkers_on_opposite_sides_get_a_track_each():
    first, second = (np.resize(sentence(number), 5 * RATE) for number in range(2))
    result = locate(at_array(first, 30, SQUARE) + at_array(second, 150, SQUARE), RATE, microphones=SQUARE)
    assert np.sort(result.talkers[-100])[:2] == pytest.approx([30, 150], abs=6)


def test_a_line_along_x_gives_the_left_side_with_half_the_confidence():
    positions = [[-0.05, 0], [0, 0], [0.05, 0]]
    result = locate(at_array(sentence(), -60, positions), RATE, microphones=positions)
    assert np.median(result.azimuth[result.active]) == pytest.approx(60, abs=3)
    assert 0.3 < result.confidence.max() < 0.55


@pytest.mark.parametrize("azimuth", [0, 40, 130, 180, -60, -150])
def test_hearing_aids_tell_front_from_back(azimuth):
    head = Head.sphere(0.0875, (94, -94, 103, -103))
    audio = convolve(sentence(), head.at(azimuth)).T + np.random.default_rng(0).normal(0, 1e-3, (len(sentence()), 4))
    assert error(locate(audio, RATE, microphones="behind-the-ear").overall_azimuth, azimuth) < 10


def test_a_named_device_takes_all_its_channels_and_uses_the_raw_ones(tmp_path):
    raw = at_array(sentence(), 120, RESPEAKER_USB)
    recorded = np.column_stack([raw.mean(axis=1), raw, np.zeros(len(raw), np.float32)])
    expected = locate(raw, RATE, microphones=RESPEAKER_USB)
    np.testing.assert_array_equal(locate(recorded, RATE, microphones="respeaker-usb").posterior, expected.posterior)
    for name, audio in (("all.wav", recorded), ("raw.wav", raw)):
        soundfile.write(tmp_path / name, audio, RATE, "FLOAT")
        np.testing.assert_allclose(
            locate(tmp_path / name, microphones="respeaker-usb").posterior, expected.posterior, atol=1e-3
        )
    with pytest.raises(RtlocError, match=r"Pass \(frames, 6\)"):
        locate(raw, RATE, microphones="respeaker-usb")


def damaged(audio, fault, channel, start=0):
    audio = audio.copy()
    hiss = np.random.default_rng(1).normal(0, 0.01, len(audio) - start)
    audio[start:, channel] = {"silent": 0, "hiss": hiss, "inverted": -audio[start:, channel]}[fault]
    return audio


@pytest.mark.parametrize("fault", ["silent", "hiss", "inverted"])
@pytest.mark.parametrize(("positions", "channel"), [(SQUARE, 0), (SQUARE, 3), (ring(6, 0.093), 2)])
def test_a_faulty_microphone_is_named_and_left_out(fault, positions, channel):
    audio = damaged(at_array(np.tile(sentence(), 2), -140, positions), fault, channel)
    result = locate(audio, RATE, microphones=positions)[150:]
    assert set(result.faulty_channel) == {channel}
    assert set(result.condition) == {"ok"}
    assert f"channel {channel + 1} is {'inverted' if fault == 'inverted' else 'dead'}" in result.advice()["left out"]
    assert result.active.mean() > 0.7
    assert error(result.azimuth[result.active], -140).max() < 6


def test_a_microphone_that_fails_and_recovers_is_taken_back():
    whole = at_array(np.tile(sentence(), 4), 60, SQUARE)
    third = len(whole) // 3
    audio = np.concatenate([damaged(whole[: 2 * third], "hiss", 1, third), whole[2 * third :]])
    result = locate(audio, RATE, microphones=SQUARE)
    assert result.faulty_channel[[third // 160 - 1, 2 * third // 160 - 1, -1]].tolist() == [-1, 1, -1]


def test_two_faults_are_both_named_by_the_devices_channel_numbers():
    raw = damaged(damaged(at_array(np.tile(sentence(), 2), 10, RESPEAKER_USB), "silent", 0), "inverted", 1)
    result = locate(np.pad(raw, ((0, 0), (1, 1))), RATE, microphones="respeaker-usb")
    assert "channel 2 is dead, or unrelated to the others; channel 3 is inverted" in result[-1].advice()["left out"]
    assert result[200:].confidence.max() <= 0.5  # two microphones remain, which cannot tell front from back


def test_an_array_with_one_working_microphone_gives_no_direction():
    audio = at_array(sentence(), 10, UNEVEN) * [0, 0, 1]
    result = locate(audio, RATE, microphones=UNEVEN)[50:]
    assert not result.active.any() and "left out" in result.advice()


def test_identical_channels_give_no_direction_but_one_symmetric_pair_does_no_harm():
    symmetric = at_array(sentence(), 90, SQUARE, noise=0)
    assert set(locate(symmetric, RATE, microphones=SQUARE).condition[50:]) == {"ok"}
    copies = locate(symmetric[:, [0, 0, 0, 0]], RATE, microphones=SQUARE)
    assert not copies.active.any() and "the array's channels are identical" in copies.advice()["identical"]


@pytest.mark.parametrize("cutoff", [200, 400, 1000])
def test_sound_without_bass_leaves_no_microphone_out(cutoff):
    speech = signal.sosfilt(signal.butter(6, cutoff, "highpass", fs=RATE, output="sos"), np.tile(sentence(), 2))
    positions = np.column_stack([np.zeros(4), [-0.113, 0.036, 0.076, 0.113]])
    for azimuth in (-90, 50):
        assert not locate(at_array(speech, azimuth, positions, noise=0), RATE, microphones=positions).advice()


def test_a_measured_kinect_whose_bass_is_weak_and_out_of_phase_leaves_no_microphone_out(data):
    microphones, room = read_measured_array(data / "arrays" / "kinect.sofa")
    for impulse, path in zip(room.impulses, sounds_in(data / "speech" / "val"), strict=False):
        assert not locate(convolve(read_sound(path), impulse).T, RATE, microphones=microphones).has_left_out.any()


@pytest.mark.parametrize("rate", [16000, 44100])
def test_an_arrays_results_do_not_depend_on_the_block_size_even_across_a_fault(rate):
    audio = damaged(at_array(sentence(), 100, ring(5, 0.1)), "inverted", 4, RATE // 2)
    audio = signal.resample_poly(audio, rate, RATE)
    whole = locate(audio, rate, microphones=ring(5, 0.1))
    assert whole.faulty_channel[-1] == 4
    localizer = Localizer(rate, microphones=ring(5, 0.1))
    for _ in range(2):
        cuts = np.sort(np.random.default_rng(0).integers(len(audio), size=150))
        streamed = Estimates.concatenate(map(localizer.process, np.split(audio, cuts)))
        np.testing.assert_allclose(streamed.posterior, whole.posterior, atol=1e-3)
        np.testing.assert_array_equal(streamed.faulty_channel, whole.faulty_channel)
        localizer.reset()


def test_silence_and_bad_samples_give_an_array_no_talker():
    audio = np.zeros((RATE, 4))
    audio[100:200] = [np.nan, np.inf, -np.inf, 0]
    result = locate(audio, RATE, microphones=SQUARE)
    assert not result.active.any() and np.isfinite(result.posterior).all() and not result.advice()


def test_a_model_without_pair_networks_says_so():
    with pytest.raises(RtlocError, match="has no pair-67mm network"):
        Localizer(model=Model.load("paper"), method="nmf", microphones=0.058)
