"""`rtloc bench`. Nothing here asserts a speed."""

import json
from pathlib import Path

import pytest

from rtloc.benchmark.report import Report
from scripts.support import rig
from scripts.support.helpers import assert_refused, run
from tests.live.test_devices import needs_jack


def figures_of(text):
    return json.loads(text)["figures"]


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bench")
    common = ["bench", "--hops", 30, "--sample-rate", 48000, "--output"]
    assert "missed deadlines" in run(*common, folder / "a.json", "--plot", folder / "a.png").stdout
    printed = run(*common, folder / "b.json", "--streams", 3, "--block-size", 256, "--format", "json").stdout
    assert printed == (folder / "b.json").read_text()
    return folder


def test_latency_is_split_and_each_figure_says_how_it_is_known(results):
    report = json.loads((results / "b.json").read_text())
    figures = report["figures"]
    assert figures["algorithm: resampling"] == {"value": 1.312, "unit": "ms", "basis": "calculated"}
    assert figures["buffering: waiting for the block to fill, at most"]["value"] == pytest.approx(224 / 48, abs=1e-3)
    for name in ("tight loop", "paced"):
        median, p99, most = (figures[f"compute, {name}, {which}"] for which in ("median", "p99", "maximum"))
        assert 0 < median["value"] <= p99["value"] <= most["value"]
        assert median["basis"] == "measured"
    assert {run: sum(counts) for run, counts in report["distributions"].items()} == {"tight loop": 30, "paced": 90}
    assert figures["missed deadlines"]["unit"] == "of 90"
    stages = {name: figure["value"] for name, figure in figures.items() if name.startswith("stage")}
    assert {"stage: per-band network", "stage: tracker's network"} < set(stages)
    assert len(stages) == 6  # the five steps of the tracker's hop were each timed, and the Python between them
    assert {"processor", "onnxruntime", "numba"} < set(report["machine"])
    assert (results / "a.png").stat().st_size > 10_000


def test_comparison_flags_settings_that_differ(results):
    a, b = results / "a.json", results / "b.json"
    result = run("bench", "--compare", a, b, "--plot", results / "both.svg")
    assert result.returncode == 0
    assert "differ in block_size, streams" in result.stderr
    assert "SETTINGS THAT DIFFER" in result.stdout
    line = next(line for line in result.stdout.splitlines() if line.startswith("compute, paced, median"))
    first, second = (figures_of(path.read_text())["compute, paced, median"]["value"] for path in (a, b))
    assert f"{second / first:.2f}" in line.split()
    same = run("bench", "--compare", a, a)
    assert same.stderr == ""
    assert "DIFFER" not in same.stdout


@pytest.mark.parametrize(
    "content", ["", "[]", '{"format": 1}', '{"format": 1, "figures": {"x": {"value": "a"}}}', "[" * 10**5]
)
def test_other_files_are_not_compared(results, tmp_path, content):
    (tmp_path / "odd.json").write_text(content)
    assert_refused(run("bench", "--compare", results / "a.json", tmp_path / "odd.json"), "odd.json is not a result")


def test_result_of_format_1_opens_whole(results):
    stored = Path(__file__).parents[1] / "format_1" / "bench.json"  # written by commit 9d8811a
    assert json.loads(Report.read(stored).to_json()) | {"format": 1} == json.loads(stored.read_bytes())
    compared = run("bench", "--compare", stored, results / "a.json").stdout
    assert all(name in compared for name in figures_of(stored.read_text()))


@needs_jack
def test_real_stream_and_round_trip():
    with rig.server("jack", channels=4) as server:
        common = ["bench", "--device", "loopback", "--block-size", 256, "--hops", 30, "--loopback"]
        figures = figures_of(run(*common, "--streams", 2, "--format", "json", env=server.env).stdout)
        assert_refused(run(*common, "--output-channels", "3,4", env=server.env), "did not come back")
    # The server's loop takes whole periods.
    assert figures["round trip through the cable, median"]["value"] in (
        pytest.approx(n * 256 / 48, abs=1e-3) for n in (1, 2)
    )
    assert figures["round trip through the cable, median"]["basis"] == "measured"
    for name in ("round trip, by the driver's own account", "buffering: in the driver and the converter"):
        assert figures[name]["basis"] == "reported by the driver"
    assert figures["missed deadlines"]["unit"] == "of 30"
