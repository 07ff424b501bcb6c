"""The aid through a real JACK stream. A busy machine has xruns and late filters, which no test rules out."""

import json
import os
import pty
import select
import signal
import socket
import subprocess
import sys
import termios
import time
import urllib.request
from datetime import datetime

import numpy as np
import psutil
import pytest
import soundfile
from pythonosc.osc_message import OscMessage
from pythonosc.udp_client import SimpleUDPClient

import rtloc
from rtloc.aid.session import SessionWriter, describe_setup
from rtloc.benchmark.loopback import delay_of
from rtloc.evaluation.quality import sdr
from scripts.support import rig
from scripts.support.helpers import COMMAND, RATE, assert_refused, free_udp_port, run
from tests.aid.test_hearing_aid import LOSS, scene
from tests.aid.test_own_mask import write_graph
from tests.live.test_devices import at_rate, needs_jack
from tests.live.test_streams import read_lsl

pytestmark = needs_jack


@pytest.fixture
def server():
    with rig.server("jack", channels=4, period=128) as started:
        yield started


def lines_of(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def side_chain_of(process):
    (child,) = [each for each in psutil.Process(process.pid).children() if "spawn_main" in " ".join(each.cmdline())]
    return child


def test_sound_comes_back_after_the_stated_latency(server):
    aid = server.aid("--block-size", 128, "--strength", 0).wait_for(0.2)
    at_ears = server.play_and_record(np.random.default_rng(0).normal(0, 0.02, (96000, 2)))
    assert aid.end(signal.SIGINT)[0] == 0
    delays = [delay_of(at_ears[at : at + 2000, 1], at_ears[at : at + 4000, 3]) for at in range(8000, 88000, 4000)]
    assert max(delays, key=delays.count) in (228 + 128, 228 + 256)  # and one or two periods of the server's own


def test_session_is_kept_with_its_controls_and_can_be_repeated(server, tmp_path):
    port = free_udp_port()
    kept, client = tmp_path / "kept", SimpleUDPClient("127.0.0.1", port)
    aid = server.aid("--block-size", 128, "--record", kept, "--osc-in", port, "--ceiling", -15).wait_for(0.1)
    assert [tuple(each.laddr) for each in psutil.Process(aid.process.pid).net_connections("udp")] == [
        ("127.0.0.1", port)
    ]
    player = server.play(at_rate(scene()[1], 48000))
    for message in (("strength", 7.0), ("strength", 0.5), ("hold", 30), ("audiogram", LOSS), ("follow", [])):
        aid.wait_for(aid.rows[-1]["time"] + 0.8)
        client.send_message(f"/rtloc/{message[0]}", message[1])
    player.wait(60)
    aid.wait_for(aid.rows[-1]["time"] + 0.5)
    status, messages = aid.end(signal.SIGTERM)
    assert status == 0
    assert "not a medical device" in messages
    assert "strength cannot be 7.0" in messages
    assert [(c["strength"], c["hold_azimuth"], c["audiogram"]) for c in lines_of(kept / "controls.jsonl")] == [
        (1, None, None),
        (0.5, None, None),
        (0.5, 30, None),
        (0.5, 30, [LOSS, LOSS]),
        (0.5, None, [LOSS, LOSS]),
    ]
    hops = lines_of(kept / "estimates.jsonl")
    assert np.median([hop["azimuth"] for hop in hops if hop["active"]]) == pytest.approx(30, abs=6)

    assert run("aid", kept, "--output", tmp_path / "again.wav").returncode == 0
    played, again = (soundfile.read(path)[0] for path in (kept / "output.wav", tmp_path / "again.wav"))
    assert 0.05 < np.abs(played).max() <= 10 ** (-15 / 20)
    assert sdr(again, played) > (15 if hops[-1]["late"] else 50)
    assert_refused(run("aid", kept, "--output", kept / "output.wav", "--overwrite"), "also an input")
    assert_refused(run("aid", kept, "--output", tmp_path / "other.wav", "--strength", 0), "its own controls")


def test_session_has_its_version_its_wall_time_and_the_markers(server, tmp_path):
    port, kept, before = free_udp_port(), tmp_path / "kept", time.time()
    aid = server.aid("--block-size", 128, "--record", kept, "--osc-in", port).wait_for(0.5)
    sent = aid.rows[-1]["time"]
    SimpleUDPClient("127.0.0.1", port).send_message("/rtloc/marker", ['trial "é"', 7])
    rig.wait_until(lambda: (kept / "markers.jsonl").read_text())
    assert aid.end(signal.SIGINT)[0] == 0
    about, (marker,) = json.loads((kept / "session.json").read_text()), lines_of(kept / "markers.jsonl")
    assert (about["rtloc"], marker["label"]) == (rtloc.__version__, 'trial "é" 7')
    assert before < datetime.fromisoformat(about["started"]).timestamp() < marker["wall_time"] < time.time()
    assert sent <= marker["time"] <= soundfile.info(kept / "input.wav").duration + 0.5


def test_estimates_go_to_osc_and_to_the_page_while_a_graph_gives_the_mask(server, tmp_path):
    with socket.socket(type=socket.SOCK_DGRAM) as receiver:
        receiver.bind(("127.0.0.1", 0))
        receiver.settimeout(30)
        options = ["--osc", receiver.getsockname()[1], "--web", "--port", 0, "--mask", write_graph(tmp_path / "m.onnx")]
        aid = server.aid("--block-size", 128, *options).wait_for(0.3)
        assert "/rtloc/active" in [OscMessage(receiver.recv(4096)).address for _ in range(20)]
    address = next(line for line in aid.process.stderr if "the page is at" in line).split()[-1]
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(address, timeout=30) as page:
        assert b"page.js" in page.read()
    assert aid.end(signal.SIGINT)[0] == 0


def test_four_microphones_and_yaw_by_osc_are_recorded(server, tmp_path):
    port, kept = free_udp_port(), tmp_path / "kept"
    options = ["--microphones", "behind-the-ear", "--hold", 120, "--osc-in", port, "--record", kept]
    aid = server.aid("--block-size", 128, *options).wait_for(0.3)
    for yaw in (10, 50):
        SimpleUDPClient("127.0.0.1", port).send_message("/rtloc/yaw", yaw)
        rig.wait_until(lambda yaw=yaw: f'"yaw": {yaw}' in (kept / "controls.jsonl").read_text())
    assert aid.end(signal.SIGINT)[0] == 0
    assert [each["hold_azimuth"] for each in lines_of(kept / "controls.jsonl")] == [120, 120, 80]
    assert [soundfile.info(kept / name).channels for name in ("input.wav", "output.wav")] == [4, 2]
    assert ["bearing" in hops[-1] for hops in (aid.rows, lines_of(kept / "estimates.jsonl"))] == [True, True]


def test_lsl_stream_reaches_a_real_inlet(server, tmp_path):
    command = [*COMMAND, "aid", "--device", server.device, "--output-channels", "3,4", "--block-size", "128"]
    labels, sample, age = read_lsl(command, tmp_path, server.env)
    assert labels[:2] == ["time", "azimuth"]
    assert sample[0] >= 1
    assert 0 < age < 1


def test_output_that_is_wired_back_to_the_input_howls_and_is_turned_down(server, tmp_path):
    options = ["--audiogram", "20,30,40,50,60,70", "--output-channels", "1,2", "--record", tmp_path / "kept"]
    aid = server.aid("--block-size", 128, *options).wait_for(0.3)
    server.play(np.random.default_rng(0).normal(0, 1e-4, (10 * 48000, 2)))
    assert "not a medical" in aid.process.stderr.readline()
    assert "the aid howled" in next(line for line in aid.process.stderr if "clip" not in line)
    assert aid.end(signal.SIGINT)[0] == 0


def test_repeat_is_exact_when_no_filter_was_late(tmp_path):
    audio, aid = at_rate(scene()[1][: 3 * RATE], 22050).astype(np.float32), rtloc.HearingAid(22050, strength=0.3)
    session = SessionWriter(tmp_path / "kept", 22050, describe_setup(aid, rtloc.Mend()))
    for start in range(0, len(audio), 63):
        aid.strength, aid.hold_azimuth = (0.3, None) if start < 30000 else (1, -40)
        out = aid.process(audio[start : start + 63])
        session.add_audio(np.hstack([audio[start : start + 63], out]), start)
        session.add_controls(aid.estimates.time, aid.exchange.applied[aid.exchange.latest])
    session.close()
    assert run("aid", tmp_path / "kept", "--output", tmp_path / "again.wav").returncode == 0
    played, again = (soundfile.read(tmp_path / name)[0] for name in ("kept/output.wav", "again.wav"))
    assert np.abs(played - again).max() < 1e-5


def test_stalled_or_dead_side_chain_gives_no_gap_and_no_burst(server, tmp_path):
    aid = server.aid("--block-size", 128, "--record", tmp_path / "kept").wait_for(0.1)
    side_chain, player = side_chain_of(aid.process), server.play(at_rate(np.tile(scene()[1], (3, 1)), 48000))
    rig.wait_until(lambda: aid.rows[-1]["active"])
    side_chain.suspend()
    stalled = aid.rows[-1]["time"]
    rig.wait_until(lambda: soundfile.info(tmp_path / "kept" / "output.wav").duration > stalled + 1.5)
    side_chain.resume()
    aid.wait_for(stalled + 2.5)
    side_chain.kill()
    assert "not a medical" in aid.process.stderr.readline()
    assert "side chain has stopped" in aid.process.stderr.readline()
    rig.wait_until(lambda: soundfile.info(tmp_path / "kept" / "output.wav").duration > stalled + 4)
    assert player.poll() is None
    status, messages = aid.end(signal.SIGINT)
    assert status == 1
    assert "side chain stopped after" in messages
    assert np.diff([row["time"] for row in aid.rows]).max() > 1  # old sound was skipped, and the times say so
    assert lines_of(tmp_path / "kept" / "estimates.jsonl")[-1]["late"] > 100
    span = slice(int(stalled * 48000), int(stalled * 48000) + 4 * 48000)
    at_ears, played = (
        soundfile.read(tmp_path / "kept" / name)[0][span].reshape(40, -1).std(axis=1)
        for name in ("input.wav", "output.wav")
    )
    assert (played / at_ears).min() > 0.02
    assert (played / at_ears).max() < 2


def test_sigterm_to_the_whole_group_ends_the_aid_well(server):
    aid = server.aid("--block-size", 128, start_new_session=True).wait_for(0.2)
    side_chain = side_chain_of(aid.process)
    side_chain.terminate()  # the worst order: the side chain gets it first
    aid.wait_for(aid.rows[-1]["time"] + 0.5)
    os.killpg(aid.process.pid, signal.SIGTERM)
    assert aid.end()[0] == 0
    assert not side_chain.is_running()


def test_killed_server_ends_the_run_and_the_side_chain(server):
    aid = server.aid("--block-size", 128).wait_for(0.2)
    side_chain = side_chain_of(aid.process)
    server.process.kill()
    status, messages = aid.end()
    assert status == 1
    assert "gives no more audio" in messages.splitlines()[-1]
    assert not side_chain.is_running()


def test_side_chain_does_not_outlive_a_killed_aid(server):
    aid = server.aid("--block-size", 128).wait_for(0.2)
    side_chain = side_chain_of(aid.process)
    aid.process.kill()
    aid.process.wait()
    rig.wait_until(lambda: not side_chain.is_running() or side_chain.status() == psutil.STATUS_ZOMBIE, 10)


@pytest.mark.parametrize("start", [["setsid", "--ctty"], ["setsid"]])
def test_keys_change_the_controls_and_the_terminal_is_left_as_it_was(server, start):
    ours, theirs = pty.openpty()
    before, screen = termios.tcgetattr(theirs), b""
    command = [*COMMAND, "aid", "--device", "loopback", "--output-channels", "3,4", "--audiogram", "20,30,40,50,60,70"]
    process = server.start([*start, *command, "--block-size", 128], stdin=theirs, stdout=theirs, stderr=theirs)

    def shows(words):
        nonlocal screen
        screen += os.read(ours, 65536) if select.select([ours], [], [], 0.1)[0] else b""
        return words.encode() in screen

    for keys, words in (
        ("", "strength 1.0, following, gain on"),
        ("--\x1b[Dlg", "strength 0.8, holding +10° (left), gain off"),
        ("0fg", "strength 0.0, following, gain on"),
        ("", "ceiling     -12 dBFS, LIMITING"),
    ):
        if "LIMITING" in words:
            assert not shows("LIMITING")
            server.play(at_rate(10 * scene()[1], 48000))
        os.write(ours, keys.encode())
        rig.wait_until(lambda words=words: shows(words))
    os.write(ours, b"q")
    rig.wait_until(lambda: shows("never") or process.poll() is not None)
    assert process.returncode == 0
    assert termios.tcgetattr(theirs) == before


SCRIPT = """
import rtloc

def function(block, estimates):
    if estimates.time[0] > 0.5:
        raise ZeroDivisionError
    return block + 1

def main():
    with rtloc.wear("loopback", output_channels=(3, 4), block_size=128, function=function, record="kept") as aid:
        for estimates in aid:
            pass
"""


def test_own_function_runs_under_the_limiter_and_its_fault_is_raised(server, tmp_path):
    def script(end):
        (tmp_path / "mine.py").write_text(SCRIPT + end)
        return subprocess.run(
            [sys.executable, "mine.py"], cwd=tmp_path, env=server.env, capture_output=True, text=True, timeout=120
        )

    assert "if __name__" in script("main()").stderr.splitlines()[-1]
    assert "ZeroDivisionError" in script("if __name__ == '__main__': main()").stderr.splitlines()[-1]
    played = 20 * np.log10(soundfile.read(tmp_path / "kept" / "output.wav")[0][12000:])
    assert -12.3 < played.min() <= played.max() <= -12


def test_bad_choices_are_named_and_leave_nothing(server, tmp_path):
    for arguments, words in (
        (["--output-device", "nothing"], "no output device matches"),
        (["--output-channels", "4,5"], "channels 1 to 4"),
        (["--sample-rate", 44100], "48000 Hz"),
        (["--osc-in", "x"], "has no port"),
        (["--strength", 2], "strength"),
    ):
        assert_refused(
            run("aid", "--device", "loopback", "--record", tmp_path / "kept", *arguments, env=server.env), words
        )
    assert not list(tmp_path.iterdir())
