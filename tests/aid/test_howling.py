"""The howling guard, in a simulated loop from the earphones back to the microphones."""

import numpy as np
import pytest
from scipy import signal

import rtloc
from scripts.support.helpers import talker
from tests.aid.test_hearing_aid import LOSS
from tests.aid.test_protected_sounds import WARNINGS

COMPRESSION = {"audiogram": LOSS, "prescription": "camfit", "input_full_scale_spl": 110}


def in_a_loop(aid, sound, feedback_db, delay_seconds=0.012):
    """Feed the output back through a resonance at 2.5 kHz. Returns the output, and when the aid first lowered it."""
    rate = aid.sample_rate
    size = int(delay_seconds * rate)
    sections = signal.butter(1, [1800, 3400], "bandpass", fs=rate, output="sos")
    state, returned, out, detected = np.zeros((1, 2, 2)), np.zeros((size, 2)), [], None
    audio = sound + np.random.default_rng(0).normal(0, 2e-4, (len(sound), 2))
    for start in range(0, len(audio) - size, size):
        out.append(aid.process((audio[start : start + size] + returned * 10 ** (feedback_db / 20)).clip(-1, 1)))
        returned, state = signal.sosfilt(sections, out[-1], axis=0, zi=state)
        detected = detected or (aid.howling_db and start / rate)
    return np.concatenate(out), detected


@pytest.mark.parametrize(
    ("rate", "feedback_db", "delay"), [(16000, 3, 0.006), (44100, 8, 0.03), (48000, 20, 0.012), (8000, 6, 0.012)]
)
def test_howl_is_stopped_within_half_a_second_and_reported(rate, feedback_db, delay, caplog):
    silence = np.zeros((3 * rate, 1))
    unguarded, _ = in_a_loop(rtloc.HearingAid(rate, howling_guard=False), silence, feedback_db, delay)
    assert unguarded[-rate:].std() > 0.05
    howling_from = np.argmax(np.abs(unguarded).max(axis=1) > 0.2) / rate
    out, detected = in_a_loop(rtloc.HearingAid(rate), silence, feedback_db, delay)
    assert 0 < detected - howling_from < 0.5
    assert out[-rate:].std() < 0.002
    assert np.abs(out).max() <= 10 ** (-12 / 20)
    assert "the aid howled" in caplog.text


@pytest.mark.parametrize("feedback_db", [6, 10, 20])
def test_howl_is_stopped_while_someone_talks(feedback_db):
    talk = np.tile(0.3 * talker(20), (2, 1))[: 4 * 16000]
    unguarded, _ = in_a_loop(rtloc.HearingAid(16000, howling_guard=False), talk, feedback_db)
    howling_from = np.argmax(np.abs(unguarded).max(axis=1) > 0.2) / 16000
    out, detected = in_a_loop(rtloc.HearingAid(16000), talk, feedback_db)
    assert 0 < detected - howling_from < 0.5
    assert out[-16000:].std() < 0.02


def test_howl_that_the_compressor_holds_under_the_ceiling_is_stopped():
    silence = np.zeros((4 * 16000, 1))
    unguarded, _ = in_a_loop(rtloc.HearingAid(16000, howling_guard=False, **COMPRESSION), silence, -22)
    out, detected = in_a_loop(rtloc.HearingAid(16000, **COMPRESSION), silence, -22)
    assert np.abs(unguarded[-16000:]).max() < 0.2
    assert detected < 1
    assert out[-16000:].std() < 0.2 * unguarded[-16000:].std()


@pytest.mark.parametrize("name", ["note", "wailing siren", "smoke alarm", "horn"])
@pytest.mark.parametrize(("feedback_db", "options"), [(-200, {}), (-200, COMPRESSION), (-40, {})])
def test_sustained_notes_and_alarms_are_no_howl(name, feedback_db, options, caplog):
    time = np.arange(4 * 16000) / 16000
    sound = WARNINGS.get(name, np.sin(2 * np.pi * 2500 * time) * np.minimum(time / 0.3, 1))
    sound = 0.6 * sound[:, None] / np.abs(sound).max()
    out, detected = in_a_loop(rtloc.HearingAid(16000, **options), sound, feedback_db)
    unguarded, _ = in_a_loop(rtloc.HearingAid(16000, howling_guard=False, **options), sound, feedback_db)
    assert not detected
    assert "howl" not in caplog.text
    assert out.std() == pytest.approx(unguarded.std(), rel=0.06)


def test_gain_returns_once_the_feedback_is_gone():
    aid = rtloc.HearingAid(8000)
    in_a_loop(aid, np.zeros((2 * 8000, 1)), 6)
    noise = np.random.default_rng(0).normal(0, 1e-3, (5 * 8000, 2))
    assert aid.process(noise)[800:].std() < 0.3e-3
    aid.process(np.tile(noise, (5, 1)))
    assert (aid.howling_db, aid.process(noise).std()) == (0, pytest.approx(1e-3, rel=0.05))
