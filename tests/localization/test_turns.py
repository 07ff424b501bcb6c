"""Who spoke when."""

import pickle
from functools import cache

import numpy as np
import pytest

import rtloc
from rtloc.grid import wrap
from rtloc.localization.turns import TurnFinder
from rtloc.scenes.heads import Head
from scripts.support.helpers import RATE, at_array, at_ears, ring, sentence

SECONDS = 2.4  # of each turn
# Each turn's start and bearing. The third overlaps the second by 0.7 s.
PLAN = [(0.5, 40), (3.4, -15), (5.1, -55), (8.0, 40), (10.8, -15), (13.7, -55)]
LENGTH = 17 * RATE


def dry_turn(number, start, length=LENGTH):
    words = sentence(number % 2)
    words = np.resize(words[np.argmax(np.abs(words) > 0.1 * np.abs(words).max()) :], int(SECONDS * RATE))
    return np.pad(0.05 * words / words.std(), (int(start * RATE), length))[:length]


def meeting(plan=PLAN, yaw=0, length=LENGTH):
    paths = [bearing - yaw + np.zeros(length) for _, bearing in plan]
    voices = [Head.sphere().spatialize(dry_turn(n, plan[n][0], length), path).T for n, path in enumerate(paths)]
    return (sum(voices) + np.random.default_rng(0).normal(0, 2e-4, (length, 2))).astype(np.float32)


@cache
def estimates():
    return rtloc.locate(meeting(), RATE)


def head_turns():
    """The head turns by 40 to 70 degrees in the middle of each turn."""
    times = np.array([[start + 1, start + 1.5] for start, _ in PLAN]).ravel()
    return np.interp(np.arange(LENGTH) / RATE, times, np.repeat([0, 40, -10, -50, 20, -30, 10], 2)[1:-1])


def assert_follows_the_plan(turns, degrees=7, offset=0):
    assert [turn.talker for turn in turns] == [1, 2, 3, 1, 2, 3]
    starts, bearings = np.transpose(PLAN)
    _, found_starts, ends, found_bearings, confidence = np.transpose(turns)
    np.testing.assert_allclose(found_starts, starts, atol=0.6)  # a talker under another is found late
    np.testing.assert_allclose(ends, starts + SECONDS, atol=0.5)
    np.testing.assert_allclose(wrap(found_bearings - bearings - offset), 0, atol=degrees)
    assert ((confidence > 0.5) & (confidence <= 1)).all()


def test_talkers_keep_their_numbers_and_turns_may_overlap(caplog):
    turns = estimates().turns()
    assert_follows_the_plan(turns)
    assert turns[1].end - turns[2].start > 0.25
    assert isinstance(turns[0], rtloc.Turn)
    assert not caplog.text


def test_with_yaw_a_turning_head_changes_no_number(caplog):
    yaw = head_turns()
    turning = rtloc.locate(meeting(yaw=yaw), RATE, yaw=(np.arange(0, LENGTH, 160) / RATE, yaw[::160] + 170))
    assert_follows_the_plan(turning.turns(), degrees=8, offset=170)
    assert not caplog.text


def test_turning_head_without_yaw_is_warned_of(caplog):
    rtloc.locate(meeting(yaw=head_turns()), RATE).turns()
    assert "numbers may not be people" in caplog.text


def test_array_numbers_eight_talkers_around_it_and_no_more():
    bearings = [180, 0, 90, -90, 45, -135, 135, -45, 22, 180]
    audio = [at_array(dry_turn(n, 0.3, 3 * RATE), each, ring(4, 0.08)) for n, each in enumerate(bearings)]
    turns = rtloc.locate(np.concatenate(audio), RATE, microphones=ring(4, 0.08)).turns()
    numbers = [turn.talker for turn in turns]
    assert numbers in ([1, 2, 3, 4, 5, 6, 7, 8, nearest, 1] for nearest in (2, 5))
    np.testing.assert_allclose(wrap(np.array([turn.bearing for turn in turns]) - bearings), 0, atol=6)


def test_talker_who_walks_keeps_their_number():
    path = np.interp(np.arange(LENGTH) / RATE, [1, 8], [-50, 50])
    turns = rtloc.locate(meeting([(start, path) for start in (0.5, 2.9, 5.3, 11)]), RATE).turns()
    assert [turn.talker for turn in turns] == [1, 1]


def test_single_words_are_turns():
    word = np.pad(dry_turn(0, 0)[: int(0.35 * RATE)], RATE)
    turns = rtloc.locate(np.concatenate([at_ears(word, azimuth) for azimuth in (30, -20, 30)]), RATE).turns()
    assert [turn.talker for turn in turns] == [1, 2, 1]
    assert max(turn.end - turn.start for turn in turns) < 0.6


@pytest.mark.parametrize("hops", [1, 7, 160])
def test_blocks_do_not_change_the_turns(hops):
    finder, records = TurnFinder(), estimates().records
    streamed = [turn for start in range(0, len(records), hops) for turn in finder.add(records[start : start + hops])]
    assert len(streamed) >= 4
    assert streamed + finder.finish() == estimates().turns()


def test_memory_does_not_grow_with_the_stream():
    finder, records = TurnFinder(), estimates().records.copy()
    sizes = []
    for _ in range(10):
        assert len(finder.add(records)) >= 4
        records["time"] += LENGTH / RATE
        sizes.append(len(pickle.dumps(finder)))
    assert sizes[-1] < 1.1 * sizes[1]


def test_no_hops_and_silence_have_no_turns():
    assert estimates()[:0].turns() == rtloc.locate(np.zeros((RATE, 2)), RATE).turns() == []


def test_talk_through_inverted_channels_gives_no_turn():
    assert rtloc.locate(meeting() * [1, -1], RATE).turns() == []


def test_table_has_a_row_for_each_hop():
    table = estimates().to_dataframe()
    assert ",".join(table) == "time,azimuth,confidence,active,talker_1,talker_2,talker_3,condition,bearing"
    for name in ("time", "azimuth", "confidence", "active", "condition", "bearing"):
        np.testing.assert_array_equal(table[name].to_numpy(), getattr(estimates(), name))
    np.testing.assert_array_equal(table.filter(like="talker_"), estimates().talkers)
    assert table.active.dtype == bool
    assert estimates()[:0].to_dataframe().shape == (0, 9)
