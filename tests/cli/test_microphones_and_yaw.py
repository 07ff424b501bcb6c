"""`--microphones` and `--yaw` on the command line."""

import csv
import io
import json
import re

import numpy as np
import pytest
import soundfile

from scripts.support.helpers import RATE, assert_refused, at_array, ring, run, sentence

POSITIONS = ring(4, 0.08)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A talker at 140 degrees from a ring of four, on a robot whose heading is 100 degrees."""
    folder = tmp_path_factory.mktemp("array")
    soundfile.write(folder / "talk.wav", at_array(sentence(), 140, POSITIONS), RATE)
    for name, scale in (("ring.csv", 1), ("millimetres.csv", 1000)):
        np.savetxt(folder / name, scale * POSITIONS, "%.4f", ",", header="x,y", comments="")
    (folder / "yaw.csv").write_text("time,yaw\n0,100\n9,100\n")
    return folder


def test_summary_and_plot_show_the_whole_circle(folder):
    result = run("locate", "talk.wav", "--microphones", "ring.csv", "--plot", "talk.svg", cwd=folder)
    assert int(re.search(r"talker 1 at (\S+)°", result.stdout)[1]) == pytest.approx(140, abs=4)
    texts = re.findall(r"<!-- (.*) -->", (folder / "talk.svg").read_text(encoding="utf-8"))  # as Matplotlib notes them
    assert {"\N{MINUS SIGN}180", "120", "180"} <= set(texts)


@pytest.mark.parametrize("command", [["locate"], ["live", "--seconds", 1.5, "--input"]])
def test_lines_have_a_bearing_only_with_yaw(folder, command):
    arguments = [*command, "talk.wav", "--microphones", "ring.csv"]
    plain = json.loads(run(*arguments, "--format", "jsonl", cwd=folder).stdout.splitlines()[-1])
    assert "bearing" not in plain
    assert plain["azimuth"] == pytest.approx(140, abs=4)
    table = run(*arguments, "--yaw", "yaw.csv", "--format", "csv", cwd=folder).stdout
    row = list(csv.DictReader(io.StringIO(table)))[-1]
    assert [float(row["azimuth"]), float(row["bearing"])] == pytest.approx([140, -120], abs=4)


def test_channels_put_microphones_in_order(folder, tmp_path):
    soundfile.write(tmp_path / "more.wav", soundfile.read(folder / "talk.wav")[0][:, [3, 0, 0, 2, 1]], RATE)
    result = run("locate", tmp_path / "more.wav", "--microphones", folder / "ring.csv", "--channels", "2,5,4,1")
    assert int(re.search(r"talker 1 at (\S+)°", result.stdout)[1]) == pytest.approx(140, abs=4)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "--microphones"),
        (["--microphones", "millimetres.csv"], "not millimetres"),
        (["--microphones", "respeaker-6-hat"], "has 4 channels"),
        (["--microphones", "respeker"], "respeaker-4-hat"),
        (["--microphones", "ring.csv", "--channels", "3,4"], "Choose 4 different"),
        (["--microphones", "ring.csv", "--yaw", "ring.csv"], "time and yaw"),
    ],
)
def test_microphones_that_do_not_fit_get_one_line(folder, arguments, words):
    result = run("locate", "talk.wav", *arguments, cwd=folder)
    assert_refused(result, words)
    assert "1,2" not in result.stderr
