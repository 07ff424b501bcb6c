"""No command opens a connection, or leaves anything in the home folder that could identify the machine."""

import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from rtloc.demo import CLIP
from scripts.support.helpers import COMMAND
from scripts.support.rig import isolated

needs_torch = pytest.mark.skipif(not find_spec("torch"), reason="needs PyTorch")
CACHES = (".cache/matplotlib", ".config/matplotlib", ".cache/fontconfig", ".config/pulse")


def traced(command, folder):
    """What a command does in a network of its own with a new home: its calls to internet addresses, and its files."""
    strace = shutil.which("strace") or pytest.skip("needs strace")
    home, log = folder / "home", folder / "trace"
    home.mkdir()
    left_out = ("ORT_", "XDG_", "CI", "GITHUB_")  # ONNX Runtime may keep quiet by itself where it sees CI
    environment = {name: value for name, value in os.environ.items() if not name.startswith(left_out)}
    watching = [strace, "-f", "-qq", "--seccomp-bpf", "-e", "trace=connect,sendto,sendmsg,sendmmsg", "-o", log]
    result = subprocess.run(
        list(map(str, [*isolated(), *watching, *command])),
        env=environment | {"HOME": str(home)},
        cwd=folder,
        capture_output=True,
        text=True,
        stdin=subprocess.DEVNULL,
    )
    files = [path.relative_to(home) for path in home.rglob("*") if path.is_file()]
    calls = [line for line in log.read_text().splitlines() if "AF_INET" in line]
    return result, calls, [path for path in files if not any(path.is_relative_to(cache) for cache in CACHES)]


def test_the_watch_sees_a_connection_and_a_file(tmp_path):
    code = "import pathlib, socket; (pathlib.Path.home() / 'id').touch(); socket.socket().connect_ex(('127.0.0.1', 9))"
    _, calls, files = traced([sys.executable, "-c", code], tmp_path)
    assert (len(calls), files) == (1, [Path("id")])


@pytest.mark.parametrize(
    "arguments",
    [
        ["demo", "--plot", "demo.png"],
        ["locate", CLIP],
        ["live", "--input", CLIP, "--web", "--port", 0],
        ["devices"],
        ["aid", CLIP, "--output", "aided.wav"],
        ["separate", CLIP, "--output", "sources"],
        ["bench", "--hops", 20],
        ["evaluate", "--data", "DATA", "--scenes", 8, "--workers", 2, "--output", "scores"],
        pytest.param(["calibrate", "--spacing", 0.1, "--effort", 0.01, "--output", "model"], marks=needs_torch),
        pytest.param(
            ["train", "--data", "DATA", "--recipe", "paper", "--effort", 0.001, "--output", "m"], marks=needs_torch
        ),
    ],
    ids=lambda arguments: arguments[0],
)
def test_command_opens_no_connection_and_leaves_no_identifier(arguments, own_data, tmp_path):
    result, calls, files = traced([*COMMAND, *(own_data if each == "DATA" else each for each in arguments)], tmp_path)
    assert result.returncode == 0 or "no input device" in result.stderr, result.stderr
    assert (calls, files) == ([], [])


def test_library_opens_no_connection_and_leaves_no_identifier(tmp_path):
    result, calls, files = traced([sys.executable, "-c", f"import rtloc; rtloc.locate({str(CLIP)!r})"], tmp_path)
    assert (result.returncode, calls, files) == (0, [], [])


def test_playlist_makes_it_open_nothing(tmp_path):
    shutil.copy(CLIP, tmp_path / "other.flac")
    lists = {
        "list.m3u8": "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nhttp://127.0.0.1:9/a.ts\n#EXT-X-ENDLIST\n",
        "script.wav": "ffconcat version 1.0\nfile other.flac\n",
    }
    for name, text in lists.items():
        (tmp_path / name).write_text(text)
    result, calls, _ = traced([*COMMAND, "locate", *lists], tmp_path)
    assert (result.stdout, result.stderr.count("is not audio"), calls) == ("", 2, [])


@pytest.mark.parametrize(("host", "said"), [("127.0.0.1", False), ("0.0.0.0", True)])
def test_control_port_beyond_loopback_is_announced(host, said):
    code = f"from rtloc.live.osc_server import osc_server\nwith osc_server('{host}:7777'): pass"
    script = f'ip link set lo up && exec "$0" -c "{code}"'
    result = subprocess.run([*isolated(), "sh", "-c", script, sys.executable], capture_output=True, text=True)
    assert (result.returncode, "listens beyond this machine" in result.stderr) == (0, said)
