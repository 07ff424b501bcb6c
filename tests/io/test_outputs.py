"""No output replaces what is not its own, no finished result is lost, and a stopped command leaves nothing behind."""

import json
import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import psutil
import pytest
import soundfile

from rtloc import RtlocError
from rtloc.demo import CLIP
from rtloc.io.output import new_folder
from scripts.support.helpers import COMMAND, RATE, assert_refused, clip, run
from scripts.support.rig import isolated, wait_until

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and devices")
WRITERS = {
    "bench --output": (["bench", "--hops", 10, "--output"], "precious.flac"),
    "bench --plot": (["bench", "--hops", 10, "--plot"], "precious.png"),
    "locate --plot": (["locate", CLIP, "--plot"], "precious.pdf"),
    "demo --plot": (["demo", "--plot"], "precious.svg"),
    "separate --plot": (["separate", CLIP, "--output", "sources", "--plot"], "precious.png"),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_foreign_file_is_replaced_only_when_asked_and_an_earlier_result_always(writer, tmp_path):
    arguments, name = WRITERS[writer]
    shutil.copy(CLIP, tmp_path / name)
    assert_refused(run(*arguments, name, cwd=tmp_path), "already exists", "--overwrite")
    assert (tmp_path / name).read_bytes() == CLIP.read_bytes()
    for flags in (["--overwrite"], []):
        assert run(*arguments, name, *flags, cwd=tmp_path).returncode == 0
        assert (tmp_path / name).read_bytes() != CLIP.read_bytes()
        shutil.rmtree(tmp_path / "sources", ignore_errors=True)


@posix_only
def test_what_is_no_file_is_never_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe.wav")
    assert_refused(run("aid", CLIP, "--output", tmp_path / "pipe.wav", "--overwrite"), "no file")
    assert (tmp_path / "pipe.wav").is_fifo()


def test_file_on_standard_input_is_never_replaced(tmp_path):
    with shutil.copy(CLIP, tmp_path / "talk.flac").open("rb") as file:
        assert_refused(run("aid", "-", "--output", tmp_path / "talk.flac", "--overwrite", stdin=file), "also an input")


def test_current_folder_is_filled_and_not_replaced(tmp_path):
    before = tmp_path.stat().st_ino
    assert run("separate", CLIP, "--output", ".", cwd=tmp_path).returncode == 0
    assert tmp_path.stat().st_ino == before
    assert sorted(path.name for path in tmp_path.iterdir()) == ["azimuths.csv", "source-1.wav", "source-2.wav"]


def test_empty_mount_point_gets_the_result(tmp_path):
    script = 'mount -t tmpfs none "$0" && mkdir "$0/lost+found" && "$@" --output "$0" >&2 && ls -A "$0"'
    command = [*isolated(), "--mount", "sh", "-c", script, tmp_path, *COMMAND, "separate", CLIP]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.stdout.split() == ["azimuths.csv", "lost+found", "source-1.wav", "source-2.wav"], result.stderr


def test_finished_result_is_kept_when_its_place_has_been_taken(tmp_path):
    with pytest.raises(RtlocError, match="It is kept as") as refusal, new_folder(tmp_path / "out") as draft:
        (draft / "result").write_text("ours")
        (tmp_path / "out").mkdir()
        (tmp_path / "out" / "result").write_text("theirs")
    assert str(draft) in str(refusal.value)
    assert [(folder / "result").read_text() for folder in (draft, tmp_path / "out")] == ["ours", "theirs"]


@posix_only
@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP", "SIGINT"])
@pytest.mark.parametrize(("command", "output"), [("aid", "out.wav"), ("separate", "out")])
def test_signal_leaves_no_draft(tmp_path, command, output, name):
    soundfile.write(tmp_path / "long.wav", np.tile(clip(), (20, 1)), RATE)
    arguments = [*COMMAND, command, "long.wav", "--output", output]
    with subprocess.Popen(arguments, cwd=tmp_path, stderr=subprocess.PIPE, preexec_fn=default_signals) as process:
        wait_until(lambda: list(tmp_path.glob(".draft-*")))
        process.send_signal(getattr(signal, name))
        assert (process.stderr.read(), process.wait(60)) == (b"", 128 + getattr(signal, name))
    assert [path.name for path in tmp_path.iterdir()] == ["long.wav"]


def default_signals():
    """Tests that run in the background or under nohup would hand on that signals are ignored."""
    for number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)


@posix_only
@pytest.mark.parametrize("to_group", [False, True])
def test_sigterm_ends_the_workers_of_an_evaluation(own_data, tmp_path, to_group):
    command = [*COMMAND, "evaluate", "--data", own_data, "--scenes", "100000", "--workers", "2", "--output", tmp_path]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True) as process:
        journal = tmp_path / "journal.jsonl"
        wait_until(lambda: journal.exists() and journal.stat().st_size)
        workers = psutil.Process(process.pid).children(recursive=True)
        os.killpg(process.pid, signal.SIGTERM) if to_group else process.terminate()
        assert process.wait(60) == 143
        assert len(workers) >= 2
        wait_until(lambda: not any(w.is_running() and w.status() != psutil.STATUS_ZOMBIE for w in workers), 5)
        assert process.stderr.read() == ""
    assert [json.loads(line)["scene"] for line in journal.read_text().splitlines()]


@posix_only
@pytest.mark.parametrize("arguments", [["locate", CLIP], ["live", "--input", CLIP], ["--help"], ["demo"]])
def test_closed_standard_output_gets_one_line(arguments):
    result = subprocess.run(["sh", "-c", '"$@" >&-', "sh", *COMMAND, *arguments], capture_output=True, text=True)
    assert_refused(result, "standard output is closed")


@posix_only
def test_command_that_prints_nothing_needs_no_standard_streams(tmp_path):
    command = ["sh", "-c", '"$@" >&- 2>&- <&-', "sh", *COMMAND, "aid", CLIP, "--output", tmp_path / "out.flac"]
    assert subprocess.run(command).returncode == 0
    assert soundfile.info(tmp_path / "out.flac").frames == len(clip())


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limits")
@pytest.mark.parametrize("name", ["out.wav", "out.flac"])
def test_full_disk_leaves_no_output(tmp_path, name):
    import resource

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    assert_refused(run("aid", CLIP, "--output", tmp_path / name, preexec_fn=limit), "cannot write")
    assert not list(tmp_path.iterdir())
