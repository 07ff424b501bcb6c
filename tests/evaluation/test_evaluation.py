import json
import os
import shutil
import subprocess
import sys
from contextlib import ExitStack

import numpy as np
import pytest
from scipy import stats

import rtloc
from rtloc import RtlocError
from rtloc.evaluation import Workers, evaluate, evaluate_endurance, localization, standard
from rtloc.evaluation.scores import percent, summarise
from rtloc.evaluation.trials import Trials
from rtloc.localization.estimates import Estimates
from rtloc.scenes.corpus import read_sound
from rtloc.scenes.protocol import sounds_in
from scripts.support.helpers import COMMAND, assert_refused, read_csv, run, write_sofa
from scripts.support.rig import wait_until

SCENES = 240
QUICK = ["--method", "nmf", "--method", "oracle", "--scenes", SCENES]


def journal(folder):
    path = folder / "journal.jsonl"
    return path.read_bytes().split(b"\n")[:-1] if path.exists() else []


@pytest.fixture(scope="module")
def unbroken(own_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    result = run("evaluate", "--data", own_data, "--output", folder, "--workers", 1, *QUICK)
    assert result.returncode == 0, result.stderr
    assert "% within 5° by ratio" in result.stdout
    return folder


def test_rows_summary_and_plots_are_written(unbroken):
    rows, summary = read_csv(unbroken / "scenes.csv"), read_csv(unbroken / "summary.csv")
    assert [int(row["scene"]) for row in rows] == list(range(SCENES))
    right = [abs(5 * round(float(row["nmf"]) / 5) - float(row["azimuth"])) <= 5 for row in rows]
    assert float(summary[0]["within_5"]) == pytest.approx(100 * np.mean(right), abs=1e-3)
    assert {row["group"] for row in summary} == {"all", "ratio", "room", "masker", "angle"}
    assert {path.name for path in unbroken.glob("*.png")} == {"figure-3.png", "figure-4.png"}


def test_results_do_not_depend_on_the_number_of_workers(own_data, unbroken, tmp_path):
    run("evaluate", "--data", own_data, "--output", tmp_path, "--workers", 3, *QUICK)
    assert read_csv(tmp_path / "scenes.csv") == read_csv(unbroken / "scenes.csv")


def test_killed_run_resumes_with_no_scene_lost_or_repeated(own_data, unbroken, tmp_path):
    arguments = ["evaluate", "--data", own_data, "--output", tmp_path, "--workers", 1, *QUICK]
    with subprocess.Popen([*COMMAND, *map(str, arguments)]) as process:
        wait_until(lambda: len(journal(tmp_path)) >= 20)
        process.kill()
    before = journal(tmp_path)
    assert len(before) < SCENES
    assert not (tmp_path / "scenes.csv").exists()
    with (tmp_path / "journal.jsonl").open("ab") as file:
        file.write(b'{"scene": 239, "ro')
    assert run(*arguments).returncode == 0
    assert journal(tmp_path)[: len(before)] == before
    assert sorted(json.loads(line)["scene"] for line in journal(tmp_path)) == list(range(SCENES))
    assert read_csv(tmp_path / "scenes.csv") == read_csv(unbroken / "scenes.csv")


@pytest.mark.parametrize("victim", ["worker", "scheduler"])
def test_dask_cluster_survives_a_dead_worker_and_names_a_dead_scheduler(own_data, unbroken, tmp_path, victim):
    arguments = ["evaluate", "--data", own_data, "--output", output := tmp_path / "run", *QUICK]
    with ExitStack() as stack:

        def start(*command, stderr=subprocess.DEVNULL):
            process = stack.enter_context(subprocess.Popen(list(map(str, command)), stderr=stderr, text=True))
            stack.callback(process.kill)
            return process

        dask, card = [sys.executable, "-m", "dask"], tmp_path / "scheduler.json"
        loopback = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        scheduler = start(*dask, "scheduler", *loopback, "--port", 0, "--scheduler-file", card)
        wait_until(lambda: card.exists() and card.read_text().endswith("}"))
        address = json.loads(card.read_text())["address"]
        options = [*loopback, "--nthreads", 1, "--no-nanny", "--local-directory", tmp_path]
        workers = [start(*dask, "worker", address, *options) for _ in range(2)]
        from distributed import Client

        with Client(address) as client:
            client.wait_for_workers(2, timeout=120)
        evaluation = start(*COMMAND, *arguments, "--cluster", address, stderr=subprocess.PIPE)
        wait_until(lambda: len(journal(output)) >= 40)
        (workers[0] if victim == "worker" else scheduler).kill()
        assert len(journal(output)) < SCENES
        messages = evaluation.communicate(timeout=300)[1].splitlines()
        assert evaluation.returncode == (victim == "scheduler")
    if victim == "scheduler":
        assert all(line.startswith("rtloc: ") for line in messages), messages
        assert "has stopped. The finished scenes are kept" in messages[-1]
        assert run(*arguments).returncode == 0
    assert len(journal(output)) == SCENES
    assert read_csv(output / "scenes.csv") == read_csv(unbroken / "scenes.csv")


def test_sound_that_was_replaced_by_one_of_the_same_size_is_noticed(own_data, tmp_path):
    data = shutil.copytree(own_data, tmp_path / "data")
    arguments = ["evaluate", "--data", data, "--output", tmp_path / "run", "--scenes", 2, "--workers", 1]
    assert run(*arguments).returncode == 0
    sound = data / "maskers" / "test" / "some" / "0.wav"
    before, size = read_sound(sound), sound.stat().st_size
    shutil.copy(sound.with_name("1.wav"), sound)
    assert sound.stat().st_size == size
    assert_refused(run(*arguments), "differs in: maskers")
    assert not np.array_equal(read_sound(sound), before)


def test_phone_recording_counts_as_a_sound_and_an_unknown_file_is_named(own_data, ffmpeg, tmp_path, caplog):
    source = own_data / "speech" / "test" / "some" / "0.flac"
    subprocess.run([ffmpeg, "-v", "error", "-i", source, tmp_path / "memo.M4A"], check=True)
    (tmp_path / "memo.xyz").touch()
    assert sounds_in(tmp_path) == [tmp_path / "memo.M4A"]
    assert "memo.xyz" in caplog.text
    assert np.corrcoef(read_sound(tmp_path / "memo.M4A")[:30000], read_sound(source)[:30000])[0, 1] > 0.99


def test_folder_of_another_run_is_left_alone(own_data, unbroken):
    before = journal(unbroken)
    assert_refused(run("evaluate", "--data", own_data, "--output", unbroken, "--seed", 1, *QUICK), "differs in: seed")
    assert_refused(run("evaluate", "--data", own_data, "--output", own_data), "already exists")
    assert journal(unbroken) == before


def test_bad_folders_are_refused_before_any_work(own_data, tmp_path):
    (tmp_path / "empty").mkdir()
    write_sofa(tmp_path / "rear" / "rear.sofa", range(100, 180, 10))
    shutil.copytree(own_data / "speech" / "test", tmp_path / "speech")
    (tmp_path / "speech" / "broken.wav").write_text("not audio")
    cases = [
        ("--speech", "nowhere", "nowhere does not exist"),
        ("--speech", "speech", "broken.wav is not audio"),
        ("--maskers", "empty", "empty has no"),
        ("--rooms", "rear", "rear.sofa lacks the needed directions"),
        ("--scenes", "0", "Ask for 1 to"),
        ("--ratio", "nan", "ratios must be"),
        ("--method", "nmf-rev", "no method"),
    ]
    for option, value, words in cases:
        assert_refused(run("evaluate", "--data", own_data, "--output", "run", option, value, cwd=tmp_path), words)
        assert not (tmp_path / "run").exists()


def test_any_function_can_be_scored_and_runs_in_the_workers(own_data, tmp_path):
    caller = os.getpid()
    localizers = {
        "same": lambda audio, rate: rtloc.locate(audio, rate, method="apab", check_channels=False).overall_azimuth,
        "mute": lambda audio, rate: float("nan"),
        "elsewhere": lambda audio, rate: float(os.getpid() != caller),
    }
    summary = evaluate(standard(own_data, "test"), tmp_path, 14, None, ["apab"], localizers, Workers(2))
    rows = read_csv(tmp_path / "scenes.csv")
    assert [row["same"] for row in rows] == [row["apab"] for row in rows]
    assert {row["elsewhere"] for row in rows} == {"1.0"}
    mute = next(row for row in summary if row["system"] == "mute")
    assert (mute["within_5"], mute["mean_error"]) == (0, 90)
    with pytest.raises(RtlocError, match="taken"):
        evaluate(standard(own_data, "test"), tmp_path, localizers={"azimuth": localizers["mute"]})


def test_methods_share_one_front_end_a_scene(own_data, tmp_path, monkeypatch):
    calls, evidence_of = [], localization.evidence_of
    monkeypatch.setattr(localization, "evidence_of", lambda *x, **k: calls.append(1) or evidence_of(*x, **k))
    summary = evaluate(standard(own_data, "test"), tmp_path, 3, "paper", workers=Workers(1))
    assert len(calls) == 3
    assert {"unweighted", "oracle", "apab", "nmf", "nmf-offline", "nmf-rev", "nmf-sdr"} <= {
        r["system"] for r in summary
    }
    assert (tmp_path / "figure-2.png").exists()


@pytest.mark.parametrize(("hits", "count"), [(0, 10), (7, 20), (2700, 2800)])
def test_interval_is_wilsons(hits, count):
    ours, theirs = percent("x", np.arange(count) < hits), stats.binomtest(hits, count).proportion_ci(method="wilson")
    np.testing.assert_allclose([ours["x_low"], ours["x_high"]], 100 * np.array(theirs), atol=1e-3)


def test_estimates_are_rounded_to_the_grid_before_scoring():
    facts = {"azimuth": 30, "masker_azimuth": 40, "ratio": 0, "room": "a", "masker": "b"}
    scores = summarise([facts | {"x": estimate} for estimate in (32.4, 37.4, 37.6, -30)], ["x"])[0]
    assert [scores[name] for name in ("exact", "within_5", "within_10", "chose_masker")] == [25, 50, 75, 25]
    assert scores["mean_error"] == (0 + 5 + 10 + 60) / 4


def test_tracking_measures_tell_the_tracker_from_a_plain_method(own_data, tmp_path):
    values = {}
    for method in ("tracker", "unweighted"):
        options = ["--measure", "tracking", "--scenes", 36, "--method", method]
        options += ["--rooms", own_data / "rooms" / "test", "--heads", own_data / "heads" / "test"]  # one to move in
        assert run("evaluate", "--data", own_data, "--output", tmp_path / method, *options).returncode == 0
        values[method] = {row["measure"]: float(row["value"]) for row in read_csv(tmp_path / method / "summary.csv")}
    ours, plain = values["tracker"], values["unweighted"]
    assert ours["masker alone called a talker (%)"] < 10 < 80 < plain["masker alone called a talker (%)"]
    assert ours["two talkers: both tracked (%)"] > 30 > plain["two talkers: both tracked (%)"] == 0
    assert ours["new talker reached, median (ms)"] < 200 < plain["new talker reached, median (ms)"]
    assert ours["moving talker within 10 degrees (% of active)"] > 80


def test_turn_is_timed_from_the_new_talkers_first_word(own_data):
    protocol = standard(own_data, "test")

    def late_by(hops):
        def locate(audio):
            rows = rtloc.locate(audio, 16000).records
            rows["azimuth"] = np.roll(rows["azimuth"], hops)
            return Estimates(rows)

        return Trials(protocol, locate).turn(0)["reached_ms"]

    assert late_by(12) == late_by(0) + 120


def test_long_stream_scores_its_last_minute_as_its_first(own_data, tmp_path):
    first, last = evaluate_endurance(standard(own_data, "test"), tmp_path, 1, minutes=6)
    assert first["value"] > 60
    assert last["value"] == pytest.approx(first["value"], abs=8)  # a minute is only 20 scenes
