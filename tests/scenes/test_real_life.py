"""Crowds, ambience, imitated voices, devices and arrays, against measurements that do not use their code."""

from pathlib import Path

import numpy as np
import pytest
from scipy import signal

from rtloc import RtlocError
from rtloc.scenes import ambience, voices
from rtloc.scenes.corpus import is_held_out
from rtloc.scenes.crowd import crowd_scene, from_farther
from rtloc.scenes.devices import through_codec
from rtloc.scenes.heads import Head
from rtloc.scenes.mixing import a_weighted_power
from rtloc.scenes.places import as_loud_as
from rtloc.scenes.protocol import Protocol
from rtloc.scenes.recordings import Truth
from rtloc.scenes.rooms import MeasuredRoom, SimulatedRoom
from rtloc.scenes.synthesis import coloured_noise, syllables, wind
from scripts.support.helpers import RATE, sentence, talker


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def decibels(ratio):
    return 10 * np.log10(ratio)


def periodicity(sound):
    """The median over the loud frames of the highest autocorrelation at a voice's pitch, and that pitch."""
    frames = sound[: len(sound) // 640 * 640].reshape(-1, 640)
    loud = frames[frames.std(axis=1) > np.percentile(frames.std(axis=1), 60)]
    lags = np.array([np.correlate(frame, frame, "full")[639:] / (frame @ frame) for frame in loud])[:, 24:200]
    return np.median(lags.max(axis=1)), RATE / np.median(24 + lags.argmax(axis=1))


@pytest.mark.parametrize("whisper", [voices.whispered, voices.whispered_by_lpc])
def test_whisper_keeps_the_rhythm_and_loses_the_pitch(whisper, rng):
    speech = sentence()
    whispered = whisper(speech, rng)[: len(speech)]
    assert periodicity(whispered)[0] < 0.4 < 0.6 < periodicity(speech)[0]
    upper = (signal.sosfilt(signal.butter(4, 1000, "highpass", fs=RATE, output="sos"), x) for x in (speech, whispered))
    levels = [np.log(x[: len(x) // 800 * 800].reshape(-1, 800).std(axis=1) + 0.02 * x.std()) for x in upper]
    assert np.corrcoef(levels)[0, 1] > 0.8


@pytest.mark.parametrize("imitate", [voices.sung, voices.shouted])
def test_singing_and_shouting_are_voiced_drawn_out_and_of_many_pitches(imitate, rng):
    speech = sentence()[: 2 * RATE]
    sounds = [imitate(speech, rng) for _ in range(8)]
    strengths, pitches = np.transpose([periodicity(sound) for sound in sounds])
    assert np.median(strengths) > 0.6
    assert pitches.max() > 1.5 * pitches.min()
    assert min(map(len, sounds)) > len(speech)


@pytest.mark.parametrize("method", ambience.METHODS)
def test_ambience_is_coherent_only_at_low_frequencies(method, rng):
    heard = method(Head.bare(0.15), rng.standard_normal(12 * RATE, np.float32), 4 * RATE, rng)
    frequencies, coherence = signal.coherence(*heard, RATE)
    assert coherence[(frequencies > 50) & (frequencies < 200)].min() > 0.75
    assert coherence[frequencies > 1000].mean() < 0.2


def test_wind_is_low_and_differs_between_microphones(rng):
    sound = wind(rng, 2, 4 * RATE)
    frequencies, power = signal.welch(sound[0], RATE)
    assert power[frequencies < 1000].sum() > 3 * power[frequencies >= 1000].sum()
    assert abs(np.corrcoef(sound)[0, 1]) < 0.1


@pytest.mark.parametrize("subtype", ["OPUS", "VORBIS"])
def test_codec_damages_the_sound_but_does_not_delay_it(subtype):
    sound = talker(40).T
    coded = through_codec(sound, subtype, 0.9)
    assert coded.shape == sound.shape
    assert 3 < decibels(sound.var() / (coded - sound).var()) < 30


def test_array_hears_each_microphone_at_its_own_time(rng):
    spacing = 4 * 343 / RATE  # four samples
    head = Head.free_field(np.array([[spacing, 0], [0, spacing], [0, 0]]))
    assert [head.at(azimuth).argmax(axis=1).tolist() for azimuth in (0, -90)] == [[20, 24, 24], [24, 28, 24]]
    room = SimulatedRoom(head, 2.0, -10)
    assert decibels(np.square(head.at(0)).sum() / np.square(room.reverberation(0, rng)).sum()) == pytest.approx(
        -10, abs=3
    )


def test_far_voice_loses_8_db_of_its_first_3_ms_only():
    impulse = np.zeros((2, 400), np.float32)
    impulse[:, [100, 147, 148, 300]] = 1, 0.5, 0.5, 0.2
    np.testing.assert_allclose(from_farther(impulse)[0, [100, 147, 148, 300]], [0.398, 0.199, 0.5, 0.2], atol=1e-3)


def test_near_talker_starts_after_a_second_at_the_ratio():
    protocol = Protocol(syllables, {"unused": coloured_noise}, {"simulated": [Head.sphere()]}, (-5, 5))
    for number, expected in enumerate((-5, 5)):
        scene, ratio, _ = crowd_scene(protocol, number)
        measured = decibels(a_weighted_power(scene.talker[:, RATE:]) / a_weighted_power(scene.crowd))
        assert measured == pytest.approx(expected, abs=0.1) == ratio
        assert not scene.talker[:, :RATE].any()
        assert not scene.talking[:100].any()


def test_crowd_is_refused_without_reverberation():
    anechoic = MeasuredRoom("booth", np.array([0.0, 30]), Head.sphere().impulses[[0, 12]])
    with pytest.raises(RtlocError, match="T60"):
        crowd_scene(Protocol(syllables, {"unused": coloured_noise}, {"booth": anechoic}), 0)


def test_rumble_does_not_count_toward_the_level_of_ambience():
    time = np.arange(RATE)[:, None].repeat(2, 1) / RATE
    tone = np.sin(2 * np.pi * 1000 * time)
    scaled = as_loud_as(tone, 0.1 * tone + np.sin(2 * np.pi * 30 * time))
    assert 2 * (scaled * tone).mean() == pytest.approx(1, abs=0.02)


def test_truth_takes_the_short_way_round_and_has_no_speech_outside_its_times(tmp_path):
    (tmp_path / "truth.csv").write_text("time_s,azimuth\n1,170\n2,-170\n3,\n4,-170\n")
    azimuths, is_speech = Truth.read(tmp_path / "truth.csv").at(np.array([0.5, 1.25, 1.75, 3, 4.5]))
    np.testing.assert_allclose(azimuths[1:3], [175, -175])
    assert is_speech.tolist() == [False, True, True, False, False]


def test_all_files_of_a_talker_or_a_recording_are_held_out_together():
    for pattern in ("so{}_00{}.opus", "rain{}-{}.opus"):
        held = np.array([[is_held_out(Path(pattern.format(origin, n))) for n in range(3)] for origin in range(300)])
        assert (held == held[:, :1]).all()
        assert held.mean() == pytest.approx(1 / 6, abs=0.06)
