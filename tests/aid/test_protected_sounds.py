"""Warnings pass, and music is left alone. These sounds are written here, and are not those that training makes."""

import numpy as np
import pytest

from rtloc.evaluation.quality import level_difference, level_within, time_difference
from scripts.support.helpers import RATE, at_ears, talker
from tests.aid.test_hearing_aid import DELAY, aided

TIME = np.arange(4 * RATE) / RATE


def following(pitch, harmonics):
    phase = 2 * np.pi * np.cumsum(pitch * np.ones(len(TIME))) / RATE
    return sum(level * np.sin(number * phase) for number, level in enumerate(harmonics, 1))


WARNINGS = {
    "smoke alarm": following(3100, [1, 0.1]) * (TIME % 1 < 0.5) * (TIME < 3),  # the pattern of ISO 8201
    "wailing siren": following(1000 + 400 * np.sin(2 * np.pi * TIME / 4), [1, 0.2, 0.4]),
    "two-tone siren": following(np.where(TIME % 1.5 < 0.75, 440, 585), 1 / np.arange(1, 9)),
    "horn": following(420, np.ones(9)) + following(500, np.ones(8)),
}


def music(seconds):
    """Plucked chords."""
    time = np.arange(RATE // 2) / RATE
    roots = np.resize([196, 247, 220, 165, 147, 185], 2 * seconds)
    partials = np.outer([1, 1.26, 1.5], np.arange(1, 9)).ravel()[:, None]
    chords = [
        np.sum(np.sin(2 * np.pi * root * partials * time) * np.exp(-(3 + partials) * time) / partials, 0)
        for root in roots
    ]
    return at_ears(np.concatenate(chords), -50, 0.02)


@pytest.mark.parametrize("name", WARNINGS)
@pytest.mark.parametrize("held", [None, 30])
def test_warning_passes_from_its_own_direction_while_someone_talks(name, held):
    warning = at_ears(WARNINGS[name], -60, 0.02)
    audio = 0.4 * np.resize(talker(30), (6 * RATE, 2))
    audio[2 * RATE :] += warning
    reference = warning[RATE // 2 : -DELAY]
    out = aided(audio, hold_azimuth=held)[5 * RATE // 2 + DELAY :]
    assert level_within(reference, out) > -1
    heard = out - (audio[5 * RATE // 2 : -DELAY] - reference)
    assert level_difference(heard) == pytest.approx(level_difference(reference), abs=1)
    if name != "smoke alarm":  # which has no sound where the ITD is measured
        assert time_difference(heard) == pytest.approx(time_difference(reference), abs=25)


@pytest.mark.parametrize("held", [None, 30])
def test_music_is_left_alone_is_turned_down_under_talk_and_returns_without_pumping(held):
    song = music(12)
    audio = song.copy()
    audio[3 * RATE : 6 * RATE] += 0.4 * np.resize(talker(30), (3 * RATE, 2))
    out = np.pad(aided(audio, hold_azimuth=held)[DELAY:], ((0, DELAY), (0, 0)))
    levels = np.array([level_within(*pair) for pair in zip(np.split(song, 24), np.split(out, 24), strict=True)])
    assert levels[1:6].min() > -0.1
    assert levels[8:12].max() < -6
    assert levels[19:].min() > -0.1
    assert np.diff(levels[13:]).min() > -2
