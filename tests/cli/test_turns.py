"""The turns of `rtloc locate`. Each label format is read back with a library that was written for it."""

import os
import re

import numpy as np
import pytest
import soundfile
import webvtt
from matplotlib import image
from praatio import textgrid
from pyannote.database.util import load_rttm

import rtloc
from rtloc.localization.turns import Turn
from rtloc.sinks import labels
from scripts.support.helpers import RATE, assert_refused, quiet, read_csv, run, talker
from tests.localization.test_turns import head_turns, meeting


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    path = tmp_path_factory.mktemp("meeting") / "our meeting.wav"
    soundfile.write(path, meeting(), RATE, "FLOAT")
    return path


def number_in(text):
    return int(re.search(r"\d+", text)[0])


def seconds_in(timestamp):
    return np.array(timestamp.split(":"), float) @ [3600, 60, 1]


def read_rttm(path):
    ((name, annotation),) = load_rttm(path).items()
    assert name == "our_meeting"
    return [(number_in(who), *span) for span, _, who in annotation.itertracks(yield_label=True)]


def read_audacity(path):
    rows = np.loadtxt(path, str, delimiter="\t")
    return [(number_in(who), float(start), float(end)) for start, end, who in rows]


def read_textgrid(path):
    grid = textgrid.openTextgrid(path, includeEmptyIntervals=True, reportingMode="error")
    assert grid.validate("error")
    assert all(sum(each.end - each.start for each in tier.entries) == pytest.approx(17) for tier in grid.tiers)
    return [(number_in(tier.name), each.start, each.end) for tier in grid.tiers for each in tier.entries if each.label]


def read_vtt(path):
    return [(number_in(cue.voice), seconds_in(cue.start), seconds_in(cue.end)) for cue in webvtt.read(str(path))]


@pytest.mark.parametrize(
    ("name", "options", "read"),
    [
        ("turns.rttm", [], read_rttm),
        ("turns.txt", ["--format", "audacity"], read_audacity),
        ("turns.TextGrid", [], read_textgrid),
        ("turns.vtt", [], read_vtt),
    ],
)
def test_labels_hold_the_librarys_turns(recording, tmp_path, name, options, read):
    result = run("locate", recording, "--output", tmp_path / name, *options)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
    expected = sorted(turn[:3] for turn in rtloc.locate(recording).turns())
    assert len(expected) == 6
    np.testing.assert_allclose(sorted(read(tmp_path / name)), expected, atol=1e-3)


def test_subtitles_count_hours(tmp_path):
    (tmp_path / "late.vtt").write_text(labels.vtt([Turn(2, 3599.99, 7384.5, -30, 1)]), encoding="utf-8")
    assert read_vtt(tmp_path / "late.vtt") == [pytest.approx((2, 3599.99, 7384.5))]


def test_recording_without_talk_gives_labels_that_open(tmp_path):
    soundfile.write(tmp_path / "quiet.wav", quiet(17), RATE)
    for name, read in (("a.TextGrid", read_textgrid), ("a.vtt", read_vtt)):
        assert run("locate", tmp_path / "quiet.wav", "--output", tmp_path / name).returncode == 0
        assert read(tmp_path / name) == []


def test_summary_lists_the_turns_and_each_talkers_share(recording):
    text = run("locate", recording).stdout
    assert re.findall(r"to .* talker (\d)", text) == list("123123")
    totals = np.array(re.findall(r"talker \d at (\S+)° .*: 2 turns, (\d+)% of the time", text), float)
    np.testing.assert_allclose(totals, [[40, 28], [-15, 28], [-55, 28]], atol=5)
    assert int(re.search(r"3 talkers; talking (\d+)% of 17.0 s", text)[1]) == pytest.approx(80, abs=8)


def test_turning_head_without_yaw_is_warned_of(tmp_path):
    soundfile.write(tmp_path / "turning.wav", meeting(yaw=head_turns()), RATE)
    result = run("locate", tmp_path / "turning.wav", "--format", "rttm")
    assert result.returncode == 0
    assert "turning.wav, the head seems to turn" in result.stderr


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX file names")
def test_file_names_stay_one_field_of_rttm(tmp_path):
    names = ["a/talk.wav", "b/talk.wav", '"x y\nSPEAKER\x1b.wav']
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        soundfile.write(tmp_path / name, talker(30), RATE)
    assert run("locate", *names, "--output", "all.rttm", cwd=tmp_path).returncode == 0
    assert set(load_rttm(tmp_path / "all.rttm")) == {*names[:2], "_x_y\\nSPEAKER\\x1b"}


def test_format_of_one_recording_gives_each_a_file(recording, tmp_path):
    inputs = [recording, recording.with_name("mono.wav")]
    soundfile.write(inputs[1], talker(30)[:, 0], RATE)
    assert_refused(run("locate", *inputs, "--format", "vtt"), "a new folder")
    assert_refused(run("locate", *inputs, "--output", tmp_path / "both.vtt"), "a new folder")
    assert_refused(run("locate", *inputs, "--format", "vtt", "--output", tmp_path / "out"), "mono.wav")
    assert [path.name for path in tmp_path.glob("**/*.*")] == ["our meeting.vtt"]
    assert len(read_vtt(tmp_path / "out" / "our meeting.vtt")) == 6


def test_output_replaces_nothing_and_holds_no_part_of_a_recording(recording, tmp_path):
    table, yaw, damaged = tmp_path / "hops.csv", tmp_path / "yaw.csv", tmp_path / "damaged.flac"
    yaw.write_text("time,yaw\n0,0\n")
    soundfile.write(damaged, meeting(), RATE)
    content = bytearray(damaged.read_bytes())
    content[len(content) // 2 : len(content) // 2 + 9000] = bytes(9000)
    damaged.write_bytes(content)
    assert_refused(run("locate", recording, "--yaw", yaw, "--output", yaw, "--overwrite"), "also an input")
    assert_refused(run("locate", recording, "--output", yaw), "--overwrite")
    assert_refused(run("locate", damaged, "--output", table), "damaged.flac")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["damaged.flac", "yaw.csv"]
    assert_refused(run("locate", damaged, recording, "--output", table), "damaged.flac")
    assert [row["file"] for row in read_csv(table)] == [str(recording)] * 1700


def test_picture_has_a_colour_for_each_talker_and_minutes(recording, tmp_path):
    for suffix in ("png", "svg"):
        assert run("locate", recording, "--plot", tmp_path / f"turns.{suffix}").returncode == 0
    pixels = image.imread(tmp_path / "turns.png")[..., :3].reshape(-1, 3)
    _, counts = np.unique(pixels[np.ptp(pixels, axis=1) > 0.4].round(1), axis=0, return_counts=True)
    assert (counts > 300).sum() >= 3
    assert all(text in (tmp_path / "turns.svg").read_text(encoding="utf-8") for text in ("talker 3", "0:16"))
