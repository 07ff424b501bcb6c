"""The aid with four microphones, with any array, and with a turning head."""

from functools import cache

import numpy as np
import pytest
import soundfile

import rtloc
from rtloc.aid.session import SessionWriter, describe_setup
from rtloc.evaluation.quality import level_difference, level_within, time_difference
from rtloc.geometry.known_devices import known_microphones
from rtloc.scenes.heads import Head
from rtloc.scenes.rooms import convolve
from scripts.support.helpers import RATE, assert_refused, at_array, run, sentence
from tests.aid.test_hearing_aid import DELAY, aided, gain_in_sdr

LENGTH = 5 * RATE
AIDS = Head.sphere(0.09, (95, -95, 104, -104))


def voice(number):
    return np.resize(np.roll(sentence(number % 2), -9000 * number), LENGTH) / sentence(number % 2).std() * 0.02


@cache
def at_aids(*azimuths):
    """The first talker, and all of them with a trace of microphone noise."""
    talkers = [convolve(voice(number), AIDS.at(azimuth)).T for number, azimuth in enumerate(azimuths)]
    return talkers[0], (sum(talkers) + np.random.default_rng(0).normal(0, 3e-5, (LENGTH, 4))).astype(np.float32)


def test_four_microphones_cancel_two_talkers_which_two_cannot_and_keep_the_direction():
    target, audio = at_aids(20, 100, -70)
    out = aided(audio, microphones="behind-the-ear", hold_azimuth=20)
    with_two = gain_in_sdr(target[:, :2], audio[:, :2], aided(audio[:, :2], hold_azimuth=20))
    assert gain_in_sdr(target[:, :2], audio[:, :2], out) > max(with_two + 3, 10)
    assert time_difference(out[RATE:]) == pytest.approx(time_difference(target[RATE:, :2]), abs=25)
    assert level_difference(out[RATE:]) == pytest.approx(level_difference(target[RATE:, :2]), abs=1)


def test_four_microphones_hold_a_talker_behind_against_one_ahead():
    target, audio = at_aids(170, 10)
    assert gain_in_sdr(target[:, :2], audio[:, :2], aided(audio, microphones="behind-the-ear", hold_azimuth=170)) > 6


@pytest.mark.parametrize("dead", [None, 3])
def test_device_gives_its_outer_microphones_to_the_ears_and_outlasts_a_dead_one(dead):
    positions = known_microphones("respeaker-usb").positions  # the fourth is leftmost, and the second rightmost
    target, other = (0.4 * at_array(voice(number), azimuth, positions) for number, azimuth in enumerate((120, -20)))
    audio = np.pad(target + other, ((0, 0), (1, 1)), constant_values=0.5)  # its other two channels are not microphones
    if dead:
        audio[:, 1 + dead] = 0
    ears = [2 if dead else 3, 1]
    out = aided(audio, microphones="respeaker-usb", hold_azimuth=120)
    assert gain_in_sdr(target[RATE:, ears], (target + other)[RATE:, ears], out[RATE:]) > 8
    natural = aided(audio, microphones="respeaker-usb", strength=0)
    np.testing.assert_allclose(natural[2 * RATE + DELAY :], (target + other)[2 * RATE : -DELAY, ears], atol=1e-5)


@cache
def turning():
    """Two talkers at 0 and 60 degrees. After 1.5 s the head turns to the second, so the first comes to be at -60."""
    yaw = np.interp(np.arange(LENGTH) / RATE, [1.5, 2], [0, 60])
    first, second = (Head.sphere().spatialize(voice(n), bearing - yaw).T for n, bearing in enumerate((0, 60)))
    return first, second, yaw + 330  # from any zero, and across the wrap


def test_with_yaw_a_held_direction_stays_on_the_talker():
    first, second, yaw = turning()
    aid = rtloc.HearingAid(RATE, hold_azimuth=0)
    blocks = np.split(first + second, LENGTH // 400)
    out = np.concatenate([aid.process(block, yaw=yaw[400 * n + 399] % 360) for n, block in enumerate(blocks)])
    without_yaw = aided(first + second, hold_azimuth=0)
    for sound, (kept, cancelled) in ((out, (first, second)), (without_yaw, (second, first))):
        assert level_within(kept[3 * RATE : -DELAY], sound[3 * RATE + DELAY :]) > -3
        assert level_within(cancelled[3 * RATE : -DELAY], sound[3 * RATE + DELAY :]) < -8
    assert aid.hold_azimuth == pytest.approx(-60)
    assert len(aid.estimates.directions) == 72
    aid.hold_azimuth = 0  # from the head as it is now
    aid.process(blocks[0], yaw=20)
    assert aid.hold_azimuth == pytest.approx(10)
    aid.reset()
    assert (aid.hold_azimuth, aid.yaw, len(aid.estimates.directions)) == (0, None, 37)


def test_command_takes_microphones_and_a_yaw_file(tmp_path):
    first, second, yaw = turning()
    soundfile.write(tmp_path / "turning.wav", first + second, RATE, "FLOAT")
    soundfile.write(tmp_path / "aids.wav", at_aids(170, 10)[1], RATE, "FLOAT")
    table = np.column_stack([np.arange(0, LENGTH, 320) / RATE, yaw[::320] % 360])
    np.savetxt(tmp_path / "yaw.csv", table, "%g", ",", header="time,yaw", comments="")

    def command(name, *options):
        result = run("aid", tmp_path / name, "--output", tmp_path / "out.wav", "--overwrite", *options)
        assert result.returncode == 0, result.stderr
        return soundfile.read(tmp_path / "out.wav")[0]

    out = command("turning.wav", "--hold", 0, "--yaw", tmp_path / "yaw.csv")
    assert level_within(second[3 * RATE : -DELAY], out[3 * RATE + DELAY :]) < -8
    # Two ears hear 180 degrees as ahead. After the turn, it lies at 120, which they hear where nobody talks.
    behind = command("turning.wav", "--hold", 180, "--yaw", tmp_path / "yaw.csv")
    assert level_within(first[RATE : 3 * RATE // 2], behind[RATE + DELAY : 3 * RATE // 2 + DELAY]) > -3
    assert level_within(first[3 * RATE : -DELAY], behind[3 * RATE + DELAY :]) < -8
    expected = aided(at_aids(170, 10)[1], microphones="behind-the-ear", hold_azimuth=170)
    np.testing.assert_allclose(
        command("aids.wav", "--microphones", "behind-the-ear", "--hold", 170), expected, atol=1e-5
    )
    assert_refused(run("aid", tmp_path / "aids.wav", "--output", tmp_path / "x.wav"), "--microphones")
    assert_refused(run("aid", "--yaw", tmp_path / "yaw.csv"), "--osc-in")


def test_session_with_four_microphones_and_a_yaw_that_starts_late_is_repeated(tmp_path):
    audio = at_aids(20, 100, -70)[1][: 2 * RATE]
    aid = rtloc.HearingAid(RATE, microphones="behind-the-ear", hold_azimuth=20)
    session = SessionWriter(tmp_path / "kept", RATE, describe_setup(aid, rtloc.Mend()), 4)
    for start in range(0, len(audio), 80):
        aid.yaw = (start // 320 * 3) % 360 if start > 8000 else None
        session.add_audio(np.hstack([audio[start : start + 80], aid.process(audio[start : start + 80])]), start)
        session.add_controls(aid.estimates.time, aid.exchange.applied[aid.exchange.latest])
    session.close()
    assert run("aid", tmp_path / "kept", "--output", tmp_path / "again.wav").returncode == 0
    played, again = (soundfile.read(tmp_path / name)[0] for name in ("kept/output.wav", "again.wav"))
    np.testing.assert_allclose(again, played, atol=1e-5)


def test_no_estimate_is_lost_where_the_first_yaw_opens_the_whole_circle():
    aid, audio = rtloc.HearingAid(RATE), turning()[0][:1600]
    aid.process(audio)
    aid.process(audio, yaw=0)
    before, latest = aid.exchange.hops_after(0)
    after, _ = aid.exchange.hops_after(latest)
    assert [aid.exchange.estimates(hops).posterior.shape for hops in (before, after)] == [(10, 37), (10, 72)]
