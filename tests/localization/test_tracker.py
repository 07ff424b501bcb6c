"""What the shipped tracker does with synthesized talkers on a sphere, which it was never trained on."""

import numpy as np
import pytest
import soundfile
from scipy import signal

from rtloc import Localizer, Model, locate
from rtloc.frontend.frontend import evidence_of
from rtloc.grid import AZIMUTHS
from rtloc.localization.tracker.tracker import Tracker
from rtloc.scenes.heads import Head
from rtloc.scenes.protocol import place
from rtloc.scenes.rooms import SimulatedRoom
from scripts.support.helpers import RATE, at_ears, clip, quiet, run, sentence, talker


def speech(number, seconds=6):
    """A sentence over and over; the second is in a lower voice."""
    return np.resize(signal.resample_poly(sentence(number), 10 + 3 * number, 10), seconds * RATE)


def rumble(length):
    return signal.lfilter([1], [1, -0.9], np.random.default_rng(0).standard_normal(length))


def near(values, azimuth):
    return abs(values - azimuth) <= 7.5


def test_talker_is_found_under_a_masker_10_db_louder():
    result = locate(at_ears(speech(0), 30, 0.01) + at_ears(rumble(6 * RATE), -40, 0.035), RATE)
    assert result.overall_azimuth == pytest.approx(30, abs=5)


def test_masker_alone_is_no_talker():
    time = np.arange(4 * RATE) / RATE
    chord = sum(signal.sawtooth(2 * np.pi * pitch * time) for pitch in (220, 277, 330))
    for sound in (rumble(len(time)), rumble(len(time)) * (1.1 + np.sin(2 * np.pi * 4 * time)), chord):
        assert locate(at_ears(sound, -40), RATE).active.mean() < 0.05


def test_new_talker_is_reached_within_a_fifth_of_a_second():
    result = locate(np.concatenate([talker(30)[:32_000], talker(-40, 1)]), RATE)
    assert near(result.azimuth[30:200], 30).all()
    assert near(result.azimuth[220:], -40).all()


def test_gap_between_words_does_not_bring_an_earlier_talker_back():
    assert near(locate(clip(), RATE).azimuth[660:], 10).all()


@pytest.mark.parametrize("method", ["tracker", "apab"])
def test_first_active_hop_of_a_turn_is_at_the_new_talker(method):
    rng, room = np.random.default_rng(0), SimulatedRoom(Head.sphere(), 0.4, 6)
    places = [50, -60, 10, 70, -20, 35, -75, 0]
    turns = [np.pad(speech(turn % 2, 2), (0, int(1.5 * RATE))) for turn in range(len(places))]
    audio = np.concatenate([place(dry, room, at, 0, rng).T for dry, at in zip(turns, places, strict=True)])
    result = locate(audio + quiet(len(audio) / RATE), RATE, method=method)
    for turn, azimuth in enumerate(places):
        hops = result[350 * turn : 350 * turn + 200]
        assert hops.azimuth[hops.active.argmax()] == pytest.approx(azimuth, abs=20)


def test_demo_has_no_stray_first_hops():
    result = locate(clip(), RATE)
    first = result.active & ~np.r_[False, result.active[:-1]]
    assert first.sum() >= 3
    np.testing.assert_allclose(
        result.azimuth[first], np.take([50, -60, 10], np.digitize(result.time[first], [3.5, 6.2])), atol=10
    )


def test_two_talkers_are_two_tracks_and_never_a_direction_between():
    result = locate(at_ears(speech(0), 30) + at_ears(speech(1), -15), RATE)[100:]
    columns = [near(result.talkers, azimuth).mean(axis=0) for azimuth in (30, -15)]
    assert min(column.max() for column in columns) > 0.9
    assert np.isnan(result.talkers[:, 2]).all()
    assert (near(result.azimuth, 30) | near(result.azimuth, -15)).all()
    assert np.count_nonzero(abs(np.diff(result.azimuth)) > 20) <= 4


def test_lone_talker_has_one_track():
    result = locate(at_ears(speech(0), -20) + at_ears(rumble(6 * RATE), 50), RATE)[50:]
    assert near(result.talkers[:, 0], -20).all()
    assert np.isnan(result.talkers[:, 1:]).all()


def test_talker_keeps_its_column_through_a_pause_of_5_seconds():
    other = at_ears(speech(1, 5), -40)
    result = locate(np.concatenate([talker(30), other, talker(30), quiet(7), talker(-40, 1)]), RATE)
    gone = (2 * len(talker(30)) + len(other)) // 160
    assert near(result.talkers[50:gone, 0], 30).all()
    assert near(result.talkers[gone - 600 : gone, 1], -40).all()
    assert np.isnan(result.talkers[gone + 690]).all()
    assert near(result.talkers[-50:, 0], -40).all()


def test_state_stays_bounded_under_endless_talk():
    localizer = Localizer(RATE)
    localizer.process(at_ears(speech(0, 60), 30))
    assert abs(localizer._combiner._network.view(np.float32)).max() <= 500


def test_moving_talker_is_followed_in_one_column():
    dry, path = speech(0, 4), np.linspace(-60, 60, 4 * RATE)
    audio = sum(at_ears(dry, at) * np.maximum(1 - abs(path - at) / 5, 0)[:, None] for at in range(-60, 61, 5))
    result = locate(audio, RATE)[30:]
    assert (abs(result.azimuth - path[159::160][30:]) < 12).mean() > 0.9
    assert np.isnan(result.talkers[:, 1:]).all()


def test_confidence_falls_as_the_masker_grows():
    noise = at_ears(rumble(6 * RATE), -40, 1)
    sure = [locate(at_ears(speech(0), 30, 0.01) + level * noise, RATE).confidence.mean() for level in (0.001, 0.3)]
    assert sure[0] > 0.85
    assert sure[1] < 0.5


@pytest.mark.parametrize("gains", [(1, 1), (1, 0.5)])
def test_bare_microphones_do_not_fit_the_model(gains, tmp_path):
    audio = place(speech(0), SimulatedRoom(Head.bare(0.1), 0.3, 8), 60, 0, np.random.default_rng(0)).T * gains
    result = locate(audio, RATE)[250:]
    assert set(result.condition) == {"mismatch"}
    assert result.confidence.max() <= 0.2
    soundfile.write(tmp_path / "robot.wav", audio, RATE)
    advice = run("locate", tmp_path / "robot.wav").stderr
    assert "--microphones METRES" in advice
    assert "rtloc calibrate" in advice


@pytest.mark.parametrize("gains", [(1, 1), (1, 0.5), (0.5, 1)])
@pytest.mark.parametrize("azimuth", [5, 30, -60])
def test_a_head_fits_the_model_even_with_unequal_gains(azimuth, gains):
    assert set(locate(at_ears(speech(0), azimuth) * gains, RATE).condition) == {"ok"}


def test_tracker_returns_masks_and_presence_that_later_hops_leave_alone():
    model = Model.load()
    tracker = Tracker(model)
    noise = tracker.track(evidence_of(model, at_ears(rumble(2 * RATE), -40)))
    voice = tracker.track(evidence_of(model, talker(30)))
    assert noise.masks.shape == (200, 32)
    assert noise.masks[50:].mean() < 0.1 < 0.5 < voice.masks[100:].mean()
    assert noise.presence[50:].mean(axis=0).max() < 0.1
    assert AZIMUTHS[voice.presence.mean(axis=0).argmax()] == pytest.approx(30, abs=5)
