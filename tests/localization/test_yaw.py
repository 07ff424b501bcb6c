"""A turning head, and the yaw that goes with it."""

import numpy as np
import pytest

from rtloc import Estimates, Localizer, RtlocError, locate
from rtloc.grid import wrap
from rtloc.localization.yaw import yaw_track
from rtloc.scenes.heads import Head
from scripts.support.helpers import RATE, at_array, ring, sentence, talker

SECONDS = 6
TIMES = np.arange(SECONDS * RATE) / RATE
SAMPLED = TIMES[::320]


def turning(times, start=170.0):
    """Still, then 40 degrees to the left from 1.5 s, across the wrap; then 25 back from 4 s."""
    return start + np.interp(times, [1.5, 2, 4, 4.4], [0, 40, 40, 15])


def heard(bearing, yaw=turning, number=0, gate=1):
    speech = np.resize(sentence(number), len(TIMES)) * gate
    ears = Head.sphere().spatialize(speech / speech.std(), bearing - yaw(TIMES)).T
    return (0.05 * (ears + np.random.default_rng(number).normal(0, 3e-3, ears.shape))).astype(np.float32)


def error(estimate, truth):
    return np.abs(wrap(np.subtract(estimate, truth)))


@pytest.mark.parametrize("method", ["tracker", "nmf", "nmf-offline"])
@pytest.mark.parametrize("azimuth", [20, -35, 170, -140])
def test_one_turn_tells_front_from_back(azimuth, method):
    bearing = 170 + azimuth
    result = locate(heard(bearing), RATE, method=method, yaw=(SAMPLED, turning(SAMPLED) % 360))
    before, after = result[50:145], result[270:]
    assert before.confidence.max() < 0.55
    assert np.mean(error(after.bearing, bearing) <= 10) > 0.97
    assert np.median(after.confidence) > 0.6
    assert np.isnan(result.talkers[:, 1:]).all()
    assert error(result.overall_bearing, bearing) < 7
    np.testing.assert_allclose(error(after.bearing, after.azimuth + turning(after.time)), 0, atol=1e-3)
    np.testing.assert_allclose(result.posterior.sum(axis=1), 1, atol=1e-4)
    assert np.abs(after.bearing).max() <= 180


@pytest.mark.parametrize("yaw", [0, 12.3, -171])
def test_a_head_that_stays_still_stays_in_doubt(yaw):
    result = locate(np.tile(talker(140), (8, 1)), RATE, yaw=([0], [yaw]))
    assert result.azimuth[-1] == pytest.approx(locate(talker(140), RATE).azimuth[-1], abs=2)
    assert 0.4 < result.confidence.max() < 0.55
    front, back = (result.posterior[-1, error(result.directions, side) < 20].sum() for side in (40, 140))
    assert front == pytest.approx(back, abs=0.02)


def test_a_talker_who_is_silent_through_a_turn_keeps_the_bearing():
    result = locate(heard(-50, gate=TIMES < 3.5), RATE, yaw=(SAMPLED, turning(SAMPLED)))
    assert not result.active[-50:].any()
    assert error(result.bearing[-1], -50) < 6
    assert result.talkers[-1, 0] == pytest.approx(result.azimuth[-1], abs=3)


def test_a_late_and_noisy_sensor_still_lets_a_second_talker_get_a_track():
    noisy = turning(SAMPLED - 0.05) + np.random.default_rng(0).normal(0, 1, len(SAMPLED))
    audio = heard(-20) + heard(170, number=1, gate=TIMES > 2.3)
    talkers = locate(audio, RATE, yaw=(SAMPLED, noisy)).talkers[-30]
    assert np.isfinite(talkers).sum() == 2
    assert np.sort(talkers)[:2] == pytest.approx([-15, 155], abs=8)


@pytest.mark.parametrize("missing", [None, np.nan])
def test_a_gap_that_hides_a_whole_turn_leaves_no_ghost(missing):
    localizer = Localizer(RATE)
    blocks = heard(-40).reshape(-1, 320, 2)
    yaws = [missing if 3.9 < time < 4.7 else float(turning(time)) for time in SAMPLED + 0.02]
    result = Estimates.concatenate(localizer.process(block, yaw=yaw) for block, yaw in zip(blocks, yaws, strict=True))
    assert error(result.bearing[520:], -40).max() < 10
    assert np.isnan(result.talkers[:, 1:]).all()


def test_an_array_keeps_one_track_through_a_sudden_turn():
    square = ring(4, 0.064)
    localizer = Localizer(RATE, microphones=square)
    for yaw in (0, 70, -100):
        blocks = at_array(sentence()[: 2 * RATE], 150 - yaw, square).reshape(-1, 160, 4)
        result = Estimates.concatenate(localizer.process(block, yaw=yaw) for block in blocks)
        assert error(result.bearing[60:], 150).max() < 6
        assert np.isnan(result.talkers[:, 1:]).all()


@pytest.mark.parametrize("frames", [80, 1600])
def test_yaw_at_the_end_of_each_block_gives_what_a_whole_track_gives(frames):
    audio = heard(30)
    localizer = Localizer(RATE)
    parts = [
        localizer.process(audio[end - frames : end], yaw=wrap(turning(end / RATE)))
        for end in range(frames, len(audio) + 1, frames)
    ]
    whole = locate(audio, RATE, yaw=(SAMPLED, turning(SAMPLED)))
    np.testing.assert_allclose(Estimates.concatenate(parts).posterior, whole.posterior, atol=1e-3)


def test_yaw_may_begin_late_and_reset_forgets_it():
    localizer = Localizer(RATE)
    first, second = (localizer.process(talker(-30), yaw=yaw) for yaw in (None, 100))
    assert (len(first.directions), len(second.directions)) == (37, 72)
    assert error(second.bearing, 70).max() < 5
    joined = Estimates.concatenate([first, second])
    np.testing.assert_array_equal(joined.posterior[: len(first), np.abs(joined.directions) <= 90], first.posterior)
    np.testing.assert_array_equal(joined.azimuth[: len(first)], first.azimuth)
    localizer.reset()
    np.testing.assert_array_equal(localizer.process(talker(-30)).posterior, first.posterior)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("time,yaw\n0,350\n0.5,-5.5\n1.25,10\n", "utf-8"),
        ("Time , Yaw\r\n0, 350\r\n0.5, -5.5\r\n1.25, 10\r\n,\r\n\r\n", "utf-8-sig"),
        ("time;yaw;Größe\r\n0;350;a\r\n0,5;-5,5;b\r\n1,25;10;c\r\n", "cp1252"),
        ("time\tyaw\r\n0\t350\r\n0.5\t\N{MINUS SIGN}5.5\r\n1.25\t1E1", "utf-16"),
        ('"yaw","pitch","time"\r"10","0","1,25"\r"350","0","0"\r"","0","0,1"\r"-5,5","0","0,5"\r', "utf-8"),
        ("sep=;\ntime;yaw\n0;350\n0.2;\n0.3;NaN\n0.5;-5.5\n1.25;10\n", "utf-8"),
        ("0,350\n0.5,-5.5\n1.25,10\n", "utf-8"),
    ],
)
def test_a_yaw_file_as_a_spreadsheet_saves_it_reads_the_same(tmp_path, text, encoding):
    (tmp_path / "yaw.csv").write_bytes(text.encode(encoding))
    track = yaw_track(tmp_path / "yaw.csv")
    assert (track.times.tolist(), track.degrees.tolist()) == ([0, 0.5, 1.25], [350, 354.5, 370])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "not a CSV table"),
        ("time,yaw\n", "no sample"),
        ("seconds,heading\n0,1\n", "named time and yaw"),
        ("time,yaw\n0,1\n1,left\n", "line 3"),
        ("time,yaw\n0,5,10,5\n", "too many cells in line 2"),
        ('time,yaw\n0.5,1\n"1,200",1\n', "thousands"),
        ("time,yaw\n1799000000.5,1\n", "from the start of the audio"),
    ],
)
def test_a_yaw_file_that_is_wrong_or_ambiguous_is_refused(tmp_path, text, words):
    (tmp_path / "yaw.csv").write_text(text)
    with pytest.raises(RtlocError, match=words):
        yaw_track(tmp_path / "yaw.csv")


@pytest.mark.parametrize("yaw", [12.5, ([0, 1], [0]), [1, 2, 3], ([], [])])
def test_locate_refuses_yaw_that_is_no_track(yaw):
    with pytest.raises(RtlocError, match="yaw"):
        locate(talker(0), RATE, yaw=yaw)


def test_process_refuses_yaw_that_is_no_number():
    with pytest.raises(RtlocError, match="one number"):
        Localizer(RATE).process(talker(0), yaw=([0], [0]))
