"""SOFA files, heads, rooms and mixing."""

import numpy as np
import pytest
from scipy import signal

from rtloc import RtlocError
from rtloc.grid import AZIMUTHS, frontal
from rtloc.io.sofa import read_sofa
from rtloc.scenes.corpus import bridged
from rtloc.scenes.dynamic import draw_dynamic_scene
from rtloc.scenes.heads import Head
from rtloc.scenes.mixing import a_weighted_power
from rtloc.scenes.protocol import standard
from rtloc.scenes.rooms import MeasuredRoom, SimulatedRoom
from rtloc.training.sounds import Sounds
from scripts.support.helpers import RATE, sphere, write_sofa

CIRCLE = range(-165, 181, 15)


def lead(pair):
    """Samples by which the left ear leads, below 1.4 kHz."""
    left, right = np.fft.rfft(pair, 512)
    return ((np.fft.irfft((right * left.conj())[:45], 512 * 32).argmax() + 8192) % 16384 - 8192) / 32


def level_difference(pair):
    return 10 * np.log10(np.square(pair[0]).sum() / np.square(pair[1]).sum())


def assert_is_the_sphere(responses, azimuths=CIRCLE):
    np.testing.assert_allclose(responses.azimuths, azimuths)
    np.testing.assert_allclose(
        [lead(pair) for pair in responses.impulses], [lead(sphere(a)) for a in azimuths], atol=0.1
    )


@pytest.mark.parametrize("rate", [16000, 44100, 48000])
def test_sofa_file_is_read_at_16_khz(tmp_path, rate):
    responses = read_sofa(write_sofa(tmp_path / "head.sofa", CIRCLE, rate=rate))
    assert_is_the_sphere(responses)
    assert not responses.mirrored


def test_mirrored_file_is_corrected_and_says_so(tmp_path, caplog):
    responses = read_sofa(write_sofa(tmp_path / "head.sofa", CIRCLE, np.array([sphere(-a) for a in CIRCLE])))
    assert_is_the_sphere(responses)
    assert responses.mirrored
    assert "head.sofa is mirrored" in caplog.text


def test_delay_kept_apart_from_the_responses_is_applied(tmp_path):
    pulses = np.zeros((len(CIRCLE), 2, 64))
    pulses[..., 20] = 1
    delays = np.array([[40, 40 + 3 * lead(sphere(azimuth))] for azimuth in CIRCLE])
    assert_is_the_sphere(read_sofa(write_sofa(tmp_path / "head.sofa", CIRCLE, pulses, 48000, Data_Delay=delays)))


def test_cartesian_positions_and_a_turning_listener_are_understood(tmp_path):
    angles = np.radians(CIRCLE)
    points = np.column_stack([np.cos(angles), np.sin(angles), 0 * angles])
    cartesian = {"SourcePosition_Type": "cartesian", "SourcePosition_Units": "metre"}
    around = {"SourcePosition": points + np.array([3, 2, 1.6]), "ListenerPosition": [[3, 2, 1.6]]}
    assert_is_the_sphere(read_sofa(write_sofa(tmp_path / "a.sofa", CIRCLE, **cartesian, **around)))
    turning = {"SourcePosition": [[0, 0, 2]], "ListenerView": points * [1, -1, 1]}
    responses = read_sofa(write_sofa(tmp_path / "b.sofa", CIRCLE, **turning))
    assert_is_the_sphere(responses)
    assert not responses.mirrored


def test_only_the_horizontal_plane_is_kept(tmp_path):
    positions = [[azimuth % 360, elevation, 1] for elevation in (30, 0) for azimuth in CIRCLE]
    impulses = np.array([sphere(azimuth / 2 if elevation else azimuth) for elevation in (30, 0) for azimuth in CIRCLE])
    assert_is_the_sphere(read_sofa(write_sofa(tmp_path / "head.sofa", [], impulses, SourcePosition=positions)))


def test_what_is_not_a_head_is_named(tmp_path):
    (tmp_path / "text.sofa").write_text("not a head")
    whole = write_sofa(tmp_path / "whole.sofa", CIRCLE).read_bytes()
    (tmp_path / "cut.sofa").write_bytes(whole[: len(whole) // 2])
    write_sofa(tmp_path / "nan.sofa", CIRCLE, np.full((len(CIRCLE), 2, 8), np.nan))
    causes = {"text": "not a SOFA file", "cut": "not a SOFA file", "nan": "not numbers", "nowhere": "not a file"}
    for name, words in causes.items():
        with pytest.raises(RtlocError, match=f"{name}.sofa.*{words}"):
            read_sofa(tmp_path / f"{name}.sofa")


@pytest.mark.parametrize(
    ("name", "directions", "mirrored"),
    [
        ("3DTI_HRTF_IRC1008_128s_48000Hz", 24, False),
        ("HRIR_CIRC360", 360, False),
        ("UniS_Anechoic_BRIR_16k", 37, True),
        ("UniS_Room_A_BRIR_16k", 37, True),
    ],
)
def test_published_head_is_read_rightly(data, name, directions, mirrored):
    responses = read_sofa(data / "sofa-samples" / f"{name}.sofa")
    assert (len(responses.azimuths), responses.mirrored) == (directions, mirrored)
    head = Head.interpolate(responses, name)
    for azimuth in (-60, -30, 30, 60):
        assert lead(head.at(azimuth)) == pytest.approx(lead(sphere(azimuth)), abs=3)
        assert np.sign(azimuth) * level_difference(head.at(azimuth)) > 4


def test_published_surrey_file_becomes_the_corrected_one(data):
    published = read_sofa(data / "sofa-samples" / "UniS_Anechoic_BRIR_16k.sofa")
    np.testing.assert_array_equal(published.azimuths, AZIMUTHS)
    np.testing.assert_allclose(published.impulses, read_sofa(data / "rooms" / "test" / "anechoic.sofa").impulses)


@pytest.mark.parametrize(
    ("name", "words"),
    [("Pulse", "neither ear"), ("test_h5py", "1 horizontal direction"), ("testfile", "4-dimensional")],
)
def test_published_file_that_cannot_serve_is_named(data, name, words):
    with pytest.raises(RtlocError, match=words):
        read_sofa(data / "sofa-samples" / f"{name}.sofa")


@pytest.fixture(scope="module")
def head(tmp_path_factory):
    return Head.read(write_sofa(tmp_path_factory.mktemp("head") / "sphere.sofa", CIRCLE))


def test_interpolation_finds_the_responses_between_the_measured(head):
    for azimuth in (-100, -50, -5, 10, 20, 35, 65, 175):
        assert lead(head.at(azimuth)) == pytest.approx(lead(sphere(azimuth)), abs=0.15)
        ours, true = (abs(np.fft.rfft(pair, 128))[:, 2:56] for pair in (head.at(azimuth), sphere(azimuth)))
        assert np.ptp(20 * np.log10(ours / true)) < 2.5  # no comb filter


def test_head_without_the_frontal_half_is_refused_with_what_it_lacks(tmp_path):
    with pytest.raises(RtlocError, match=r"degrees of -90, -85, -80, -75\. "):
        Head.read(write_sofa(tmp_path / "part.sofa", range(-60, 91, 5)))


def test_front_stands_in_for_a_back_that_was_not_measured(tmp_path):
    half = Head.read(write_sofa(tmp_path / "half.sofa", range(-90, 91, 5)))
    np.testing.assert_allclose(half.at(140), half.at(40), atol=1e-6)


def test_mirrored_head_hears_the_other_side(head):
    np.testing.assert_array_equal(head.mirrored().at(30), head.at(-30)[::-1])


def test_sphere_has_woodworths_delay_and_shadows_the_far_ear():
    for angle in np.radians([30, 60]):
        pair = sphere(np.degrees(angle))
        onsets = abs(signal.resample(pair, 32 * pair.shape[1], axis=1)).argmax(axis=1) / 32
        assert onsets[1] - onsets[0] == pytest.approx(0.09 / 343 * (angle + np.sin(angle)) * RATE, abs=0.7)
        assert level_difference(pair) > 5


def test_bare_microphones_have_a_delay_and_no_level_difference():
    bare = Head.bare(0.1)
    assert lead(bare.at(60)) == pytest.approx(0.1 * np.sin(np.pi / 3) / 343 * RATE, abs=0.05)
    assert level_difference(bare.at(60)) == pytest.approx(0, abs=0.05)


def test_diffuse_field_has_the_coherence_of_theory():
    noise = Head.bare(0.2).diffuse(np.random.default_rng(0).standard_normal((2, 40 * RATE)))
    frequencies, cross = signal.csd(*noise, RATE, nperseg=256)
    coherence = cross.real / signal.welch(noise[0], RATE, nperseg=256)[1]
    np.testing.assert_allclose(coherence[2:100], np.sinc(2 * frequencies * 0.2 / 343)[2:100], atol=0.06)


def test_sound_on_a_path_is_heard_from_where_it_is(head):
    noise = np.random.default_rng(0).standard_normal(2 * RATE).astype(np.float32)
    still = signal.fftconvolve(noise[None], head.at(20), axes=1)[:, : len(noise)]
    np.testing.assert_allclose(head.spatialize(noise, np.full(len(noise), 20.0)), still, atol=1e-4)
    moving = head.spatialize(noise, np.linspace(-60, 60, len(noise)))
    for azimuth, at in ((-30, 8000), (45, 28_000)):
        assert lead(moving[:, at - 256 : at + 256] * np.hanning(512)) == pytest.approx(lead(sphere(azimuth)), abs=0.4)


@pytest.mark.parametrize(("t60", "ratio"), [(0.3, 8), (0.7, 0)])
def test_simulated_room_has_its_decay_and_its_direct_to_reverberant_ratio(head, t60, ratio):
    room, rng = SimulatedRoom(head, t60, ratio), np.random.default_rng(0)
    tails = np.array([room.reverberation(30, rng) for _ in range(20)])
    assert 10 * np.log10(np.square(head.at(30)).sum() * 20 / np.square(tails).sum()) == pytest.approx(ratio, abs=0.7)
    low = signal.sosfilt(signal.butter(4, 500, fs=RATE, output="sos"), tails)
    assert MeasuredRoom("", AZIMUTHS[:20], low).t60() == pytest.approx(t60, rel=0.15)


@pytest.mark.parametrize(("frequency", "decibels"), [(125, -16.1), (250, -8.6), (1000, 0), (2000, 1.2), (4000, 1.0)])
def test_a_weighting_is_that_of_the_standard(frequency, decibels):
    tone = np.sqrt(2) * np.sin(2 * np.pi * frequency * np.arange(2 * RATE) / RATE)
    assert 10 * np.log10(a_weighted_power(tone)) == pytest.approx(decibels, abs=0.15)


def test_protocol_scenes_are_seeded_balanced_and_at_their_ratio(own_data):
    protocol = standard(own_data, "test")
    scenes = [protocol.scene(number) for number in range(protocol.cycle)]
    assert len({(scene.facts["room"], scene.facts["ratio"]) for scene in scenes}) == protocol.cycle == 14
    for scene in scenes:
        measured = 10 * np.log10(a_weighted_power(scene.target) / a_weighted_power(scene.masker))
        assert measured == pytest.approx(scene.facts["ratio"], abs=0.01)
        assert abs(scene.azimuth - scene.facts["masker_azimuth"]) >= 10
    np.testing.assert_array_equal(standard(own_data, "test").scene(5).audio, scenes[5].audio)
    assert [standard(own_data, "test", seed=1).scene(n).azimuth for n in range(4)] != [s.azimuth for s in scenes[:4]]


def test_gaps_between_words_are_bridged_and_pauses_are_not():
    words = np.r_[np.zeros(5), np.ones(5), np.zeros(20), np.ones(5), np.zeros(40), np.ones(5)] > 0
    np.testing.assert_array_equal(bridged(words), np.r_[np.zeros(5), np.ones(30), np.zeros(40), np.ones(5)] > 0)


def test_life_scenes_put_the_talker_where_the_label_says(head):
    checked, talkers = 0, set()
    for seed in range(30):
        rng = np.random.default_rng(seed)
        scene = draw_dynamic_scene(SimulatedRoom(head, 0, 0), 200, Sounds(), rng)
        assert scene.audio.shape == (2 * scene.rate, 2)
        talkers.add(len(scene.dry))
        if len(scene.dry) == 1:
            hop = np.clip(abs(scene.dry[0]).argmax() // 160, 2, 197)
            at_ears = scene.voices.sum(axis=0)[:, hop * 160 - 176 : hop * 160 + 336] * np.hanning(512)
            assert lead(at_ears) == pytest.approx(lead(sphere(frontal(scene.azimuths[0, hop]))), abs=1)
            checked += 1
    assert checked > 8
    assert talkers >= {0, 1, 2}
