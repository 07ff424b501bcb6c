"""The commands, each in a process of its own."""

import csv
import io
import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import soundfile
from matplotlib import image

import rtloc
from rtloc.demo import CLIP
from rtloc.io.text import printable, spreadsheet_text
from rtloc.plots.direction import Trace
from scripts.support.helpers import COMMAND, RATE, assert_refused, clip, run, sentence, talker

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX pipes, terminals and permissions")


def test_summary_names_each_place_of_the_talker():
    result = run("locate", CLIP)
    assert (result.returncode, result.stderr) == (0, "")
    places = re.findall(r"([+-]\d+)° \((\w+)\)  confidence", result.stdout)
    assert [side for _, side in places] == ["left", "right", "left"]
    np.testing.assert_allclose([int(angle) for angle, _ in places], [50, -60, 10], atol=6)


def test_json_lines_and_csv_hold_the_librarys_estimates():
    expected = rtloc.locate(CLIP)
    lines = [json.loads(line) for line in run("locate", CLIP, "--format", "jsonl").stdout.splitlines()]
    assert list(lines[0]) == ["time", "azimuth", "confidence", "active", "talkers", "condition", "file"]
    assert (lines[0]["azimuth"], lines[0]["talkers"]) == (None, [None] * 3)
    rows = list(csv.DictReader(io.StringIO(run("locate", CLIP, "--format", "csv").stdout)))
    for name, tolerance in (("time", 1e-9), ("azimuth", 0.06), ("confidence", 0.002)):
        for values in ([line[name] for line in lines], [row[name] or None for row in rows]):
            np.testing.assert_allclose(np.array(values, float), getattr(expected, name), atol=tolerance)
    np.testing.assert_allclose(np.array([line["talkers"] for line in lines], float), expected.talkers, atol=0.06)
    assert [line["active"] for line in lines] == [row["active"] == "true" for row in rows] == expected.active.tolist()


def test_one_bad_file_does_not_stop_the_others(tmp_path):
    soundfile.write(tmp_path / "mono.wav", sentence()[:, None] * [1, 1], RATE)
    result = run("locate", tmp_path / "mono.wav", CLIP, "--format", "csv")
    assert_refused(result, "mono.wav has identical channels")
    rows = list(csv.DictReader(io.StringIO(result.stdout)))
    assert {row["file"] for row in rows} == {str(CLIP)}
    assert len(rows) == len(clip()) // 160
    assert "(ahead)" in run("locate", tmp_path / "mono.wav", "--no-check-channels").stdout


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["locate"], "Missing argument"),
        (["locate", CLIP, "--format", "xml"], "xml"),
        (["locate", CLIP, "--channels", "left"], "list of numbers"),
        (["locate", CLIP, "--method", "best"], "Choose one of"),
        (["locate", CLIP, "--model", "nowhere"], "default, paper"),
        (["locate", CLIP, "--model", "paper"], "no method 'tracker'"),
        (["locate", CLIP, "--plot", CLIP], "also an input"),
        (["locate", CLIP, "--plot", "picture.doc"], ".png"),
        (["locate", CLIP, "--plot", "nowhere/picture.png"], "does not exist"),
        (["bench", "--sample-rate", "100"], "8000 to 192000"),
        (["calibrate", "--output", "new"], "--spacing"),
        (["calibrate", "--spacing", 10, "--output", "new"], "Give metres, 0.02 to 0.3"),
        (["evaluate", "--spacing", 10, "--output", "new"], "Give metres, 0.02 to 0.3"),
        (["train", "--output", "new"], "RTLOC_DATA"),
        (["listen"], "No such command"),
    ],
)
def test_bad_input_gets_one_line(tmp_path, arguments, words):
    result = run(*arguments, cwd=tmp_path, env={"RTLOC_DATA": ""})
    assert_refused(result, words)
    assert not result.stdout
    assert not list(tmp_path.iterdir())


def test_closing_the_pipe_ends_it_quietly():
    command = [*COMMAND, "locate", *[CLIP] * 10, "--format", "jsonl"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert json.loads(process.stdout.readline())["time"] == 0.01
        process.stdout.close()
        assert (process.stderr.read(), process.wait(60)) == (b"", 0)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_full_disk_is_reported():
    with Path("/dev/full").open("w") as full:
        result = subprocess.run([*COMMAND, "locate", CLIP], stdout=full, stderr=subprocess.PIPE, text=True)
    assert_refused(result, "No space left")


@posix_only
@pytest.mark.parametrize(("gains", "status"), [([[1, 0], [0, 1]], 0), ([[1, 1], [0, 0]], 1)])
def test_recording_may_come_through_a_pipe(gains, status):
    file = io.BytesIO()
    soundfile.write(file, talker(30) @ gains, RATE, format="WAV")
    result = subprocess.run([*COMMAND, "locate", "/dev/stdin"], input=file.getvalue(), capture_output=True)
    assert result.returncode == status
    assert b"identical channels" in result.stderr if status else b"(left)" in result.stdout


@posix_only
def test_long_file_shows_a_progress_bar_in_a_terminal(tmp_path):
    soundfile.write(tmp_path / "long.wav", np.tile(clip(), (40, 1)), RATE)
    screen, terminal = os.openpty()
    command, shown = [*COMMAND, "locate", tmp_path / "long.wav"], b""
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=terminal, env=os.environ | {"TERM": "xterm"}):
        os.close(terminal)
        with suppress(OSError):  # how Linux says that the terminal has closed
            while piece := os.read(screen, 4096):
                shown += piece
    os.close(screen)
    assert re.search(rb"long\.wav.*\d+%", shown)


@posix_only
def test_file_names_stay_text(tmp_path):
    name = "=cmd$\\frac$\x1b[2J.wav"
    soundfile.write(tmp_path / name, talker(30), RATE)
    shown = run("locate", name, "--plot", "picture.png", cwd=tmp_path)
    assert (shown.returncode, shown.stderr) == (0, "")
    assert shown.stdout.startswith("=cmd$\\frac$\\x1b[2J.wav\n")
    assert image.imread(tmp_path / "picture.png").std() > 0.05
    assert json.loads(run("locate", name, "--format", "jsonl", cwd=tmp_path).stdout.splitlines()[0])["file"] == name
    assert (
        next(csv.DictReader(io.StringIO(run("locate", name, "--format", "csv", cwd=tmp_path).stdout)))["file"][0] == "'"
    )


def test_text_helpers_leave_ordinary_names_alone():
    assert printable("küche 会議.wav") == spreadsheet_text("küche 会議.wav") == "küche 会議.wav"
    assert printable("a\nb\udce9") == "a\\nb\\udce9"


def test_picture_of_a_long_recording_keeps_evenly_spaced_hops():
    localizer, trace = rtloc.Localizer(RATE, method="unweighted"), Trace("long")
    for _ in range(20):
        trace.add(localizer.process(clip()))
    assert 2000 <= len(trace.rows) <= 4000
    np.testing.assert_allclose(np.diff(trace.rows[:, 0]), 0.08)


def test_demo_finds_the_talker(tmp_path):
    result = run("demo", "--plot", tmp_path / "demo.png")
    assert int(re.search(r"Within 5 degrees on (\d+)%", result.stdout)[1]) >= 85
    assert image.imread(tmp_path / "demo.png").std() > 0.05
    assert CLIP.stat().st_size < 500_000


def python(code, **options):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, **options)


def test_import_and_help_load_nothing_heavy():
    code = "import sys, rtloc, rtloc.cli.main; print({'numpy', 'numba', 'onnxruntime'} & set(sys.modules))"
    assert python(code).stdout == "set()\n"


def test_locating_needs_no_extra():
    code = "import sys, rtloc.demo; rtloc.locate(rtloc.demo.CLIP); print(sorted(sys.modules))"
    assert not {"torch", "sofar", "matplotlib", "joblib", "onnx"} & set(
        re.findall(r"'(\w+)'", python(code, check=True).stdout)
    )


def test_missing_extra_gives_the_line_that_installs_it():
    code = "import sys; sys.modules['matplotlib'] = None; sys.argv[1:] = ['demo', '--plot', 'a.png']"
    assert_refused(python(f"{code}; from rtloc.cli.main import main; main()"), 'pip install ".[plot]"')


@pytest.mark.parametrize("user_cache", [True, False])
@pytest.mark.skipif(sys.platform != "linux", reason="moves the user's cache folder as Linux does")
def test_kernels_start_from_an_install_that_cannot_be_written(tmp_path, user_cache):
    # Permissions do not bind root, so a file takes the place of each cache folder.
    shutil.copytree(Path(rtloc.__file__).parent, tmp_path / "rtloc", ignore=shutil.ignore_patterns("__pycache__"))
    (tmp_path / "rtloc" / "localization" / "__pycache__").touch()
    (tmp_path / "cache").mkdir() if user_cache else (tmp_path / "cache").touch()
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path / "cache"), "NUMBA_CACHE_DIR": ""}
    code = "import numpy, rtloc.localization.directions as r; print(r.__file__, r.best_azimuth(numpy.eye(37)[24]))"
    assert python(code, cwd=tmp_path, env=environment).stdout.split() == [
        str(tmp_path / "rtloc/localization/directions.py"),
        "30.0",
    ]
    assert bool(list(tmp_path.glob("cache/**/*.nbc"))) == user_cache
