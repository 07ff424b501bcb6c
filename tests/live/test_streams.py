"""The live path on files played at their true speed: outputs, recording, the clock and the wiring check."""

import csv
import io
import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import soundfile
from pythonosc.osc_bundle_builder import OscBundleBuilder
from pythonosc.osc_message import OscMessage
from pythonosc.osc_message_builder import OscMessageBuilder
from pythonosc.udp_client import SimpleUDPClient
from scipy import signal as scipy_signal

import rtloc
from rtloc.dsp.channel_correction import ChannelCorrector, Mend
from rtloc.io import recorder, wav
from rtloc.live.aid import remote
from rtloc.live.check import diagnose
from rtloc.live.clock import Clock
from rtloc.live.live_localizer import LiveLocalizer
from rtloc.live.osc_server import osc_server
from rtloc.live.sources import Block, Source
from rtloc.scenes.heads import Head
from rtloc.scenes.protocol import place
from rtloc.scenes.rooms import SimulatedRoom
from rtloc.sinks.osc import OscSink, Table
from rtloc.sinks.sink import Update
from scripts.support import rig
from scripts.support.helpers import COMMAND, RATE, assert_refused, at_ears, free_udp_port, quiet, run, sentence, talker

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and limits")


@pytest.fixture(scope="module")
def talk(tmp_path_factory):
    path = tmp_path_factory.mktemp("live") / "talk.wav"
    soundfile.write(path, scipy_signal.resample_poly(np.tile(talker(30), (4, 1)), 441, 160), 44100, "FLOAT")
    return path


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


def never_dropping(monkeypatch):
    """A busy test machine must not change what is compared."""
    monkeypatch.setattr("rtloc.live.live_localizer.MAX_LAG_SECONDS", 1e6)
    monkeypatch.setattr("rtloc.live.clock._JITTER_SECONDS", 1e6)


@pytest.mark.parametrize("block_size", [None, 100, 4096])
def test_recording_gives_the_live_runs_estimates(talk, tmp_path, monkeypatch, block_size):
    never_dropping(monkeypatch)
    parts, begun = [], time.time()
    with rtloc.listen(input=talk, block_size=block_size, record=tmp_path / "kept.wav") as live:
        for estimates in live:
            parts.append(estimates)
            if estimates.time[-1] >= 1:
                live.stop()
    assert begun < live.epoch < time.time() - 1
    heard_live, again = rtloc.Estimates.concatenate(parts), rtloc.locate(tmp_path / "kept.wav")
    np.testing.assert_array_equal(again.time, heard_live.time)
    np.testing.assert_allclose(again.posterior, heard_live.posterior, atol=1e-3)
    kept = soundfile.read(tmp_path / "kept.wav")[0]
    np.testing.assert_array_equal(kept, soundfile.read(talk, len(kept))[0])


def test_lines_carry_stream_and_wall_clock_time(talk):
    begun = time.time()
    lines = [json.loads(line) for line in run("live", "--input", talk, "--seconds", 0.5).stdout.splitlines()]
    assert list(lines[0]) == ["time", "azimuth", "confidence", "active", "talkers", "condition", "wall_time"]
    assert begun < lines[0]["wall_time"] < lines[-1]["wall_time"] - 0.4 < time.time()
    rows = list(csv.DictReader(io.StringIO(run("live", "--input", talk, "--seconds", 0.5, "--format", "csv").stdout)))
    assert float(rows[-1]["azimuth"]) == pytest.approx(30, abs=7)
    assert float(rows[-1]["wall_time"]) > lines[-1]["wall_time"]


def test_identical_channels_show_as_that_and_never_as_ahead(tmp_path):
    soundfile.write(tmp_path / "mono.wav", sentence()[:24_000, None] * [1, 1], RATE)
    result = run("live", "--input", tmp_path / "mono.wav")
    lines = [json.loads(line) for line in result.stdout.splitlines()][5:]
    assert {(line["condition"], line["azimuth"], line["confidence"]) for line in lines} == {("identical", None, 0)}
    assert result.stderr.count("channels 1 and 2 are identical") == 1


@posix_only
def test_recording_is_readable_after_sigkill(talk, tmp_path, stack):
    live = rig.Live(stack, "--input", talk, "--record", tmp_path / "kept.wav").wait_for(1)
    live.end(signal.SIGKILL)
    kept = soundfile.read(tmp_path / "kept.wav")[0]
    assert len(kept) > 22_050
    np.testing.assert_array_equal(kept[:4410], soundfile.read(talk, 4410)[0])


@posix_only
def test_full_disk_is_reported_and_what_fitted_is_kept(talk, tmp_path):
    import resource

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))

    result = run("live", "--input", talk, "--record", tmp_path / "kept.wav", preexec_fn=limit)
    assert_refused(result, "kept.wav: File too large. It holds the first 0.6 s")
    assert soundfile.info(tmp_path / "kept.wav").frames == 24_696


def test_recording_overwrites_only_when_asked_and_never_its_input(talk, tmp_path):
    (tmp_path / "kept.wav").write_text("precious")
    arguments = ["live", "--input", talk, "--seconds", 0.1, "--record"]
    assert_refused(run(*arguments, tmp_path / "kept.wav"), "--overwrite")
    assert (tmp_path / "kept.wav").read_text() == "precious"
    assert_refused(run(*arguments, talk, "--overwrite"), "also an input")
    assert run(*arguments, tmp_path / "kept.wav", "--overwrite").returncode == 0
    assert soundfile.info(tmp_path / "kept.wav").duration >= 0.1


def test_recording_past_4_gb_becomes_rf64(tmp_path, monkeypatch):
    monkeypatch.setattr(wav, "LARGEST_WAV", 1000)
    writer = recorder.Recorder(tmp_path / "long.wav", RATE, overwrite=False, capacity=10)
    writer.offer(talker(30)[:100], 0)
    writer.offer(talker(30)[300:1000], 300)
    writer.close()
    assert soundfile.info(tmp_path / "long.wav").format == "RF64"
    expected = talker(30)[:1000] * ((np.arange(1000) < 100) | (np.arange(1000) >= 300))[:, None]
    np.testing.assert_array_equal(soundfile.read(tmp_path / "long.wav", dtype="float32")[0], expected)


def test_reader_that_leaves_ends_the_run_quietly(talk, stack):
    live = rig.Live(stack, "--input", talk, read=False)
    live.process.stdout.readline()
    live.process.stdout.close()
    status, messages = live.end(seconds=8)
    assert status == 0
    assert "Broken" not in messages


def test_osc_sends_finite_floats_and_outlives_the_reader_of_the_lines(talk, stack):
    receiver = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
    receiver.bind(("127.0.0.1", 0))
    receiver.settimeout(60)
    live = rig.Live(stack, "--input", talk, "--osc", receiver.getsockname()[1], "--osc-table", "-90,15,13", read=False)
    live.process.stdout.close()
    latest = {}
    while latest.get("/rtloc/time", 0) < 1:
        packet = receiver.recv(100)
        message = OscMessage(packet)
        assert b"\0,f\0\0" in packet
        assert np.isfinite(message.params[0])
        latest[message.address] = message.params[0]
    assert latest["/rtloc/azimuth"] == latest["/rtloc/talker1/azimuth"] == pytest.approx(30, abs=7)
    assert [latest[f"/rtloc/{name}"] for name in ("index", "active", "talker2/present", "condition")] == [8, 1, 0, 0]
    page = (Path(__file__).parents[2] / "docs" / "live.md").read_text(encoding="utf-8")
    assert all(f"`{re.sub(r'talker[123]', 'talkerN', address)}`" in page for address in latest)


def test_yaw_that_comes_by_osc_goes_out_in_the_bearing(talk, stack):
    receiver = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
    receiver.bind(("127.0.0.1", 0))
    receiver.settimeout(60)
    port = free_udp_port()
    live = rig.Live(stack, "--input", talk, "--osc", receiver.getsockname()[1], "--osc-in", port)
    client, latest = SimpleUDPClient("127.0.0.1", port), {}
    while latest.get("/rtloc/time", 0) < 2:
        client.send_message("/rtloc/yaw", 170)
        message = OscMessage(receiver.recv(100))
        latest[message.address] = message.params[0]
    assert latest["/rtloc/bearing"] == pytest.approx(latest["/rtloc/azimuth"] + 170 - 360, abs=1)
    assert latest["/rtloc/azimuth"] == pytest.approx(30, abs=7)
    assert live.rows[-1]["bearing"] == pytest.approx(-160, abs=7)


def test_beamformer_is_pointed_ahead_before_the_first_talker(stack):
    receiver = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
    receiver.bind(("127.0.0.1", 0))
    receiver.settimeout(10)
    sink = OscSink(str(receiver.getsockname()[1]), Table.parse("180,-5,73"))  # openMHA's own table
    for audio, index in ((np.zeros((160, 2)), 36), (talker(30), 30)):
        sink.write(Update(rtloc.locate(audio, RATE)[-1], 0))
        latest = {}
        while "/rtloc/time" not in latest:
            message = OscMessage(receiver.recv(100))
            latest[message.address] = message.params[0]
        assert latest["/rtloc/index"] == pytest.approx(index, abs=index != 36)


def test_bundle_stamped_for_the_future_blocks_no_control():
    port = free_udp_port()
    aid, client, bundle = rtloc.HearingAid(RATE), SimpleUDPClient("127.0.0.1", port), OscBundleBuilder(time.time() + 30)
    message = OscMessageBuilder("/rtloc/hold")
    message.add_arg(20.0)
    bundle.add_content(message.build())
    with osc_server(str(port)) as set_handler:
        set_handler(partial(remote.take_osc_message, aid, print))
        client.send(bundle.build())
        client.send_message("/rtloc/strength", 0.5)
        rig.wait_until(lambda: (aid.hold_azimuth, aid.strength) == (20, 0.5), 10)


def test_osc_with_nobody_listening_stalls_nothing(talk):
    port = free_udp_port()
    result = run("live", "--input", talk, "--osc", f"127.0.0.1:{port}", "--seconds", 0.5)
    assert result.returncode == 0
    assert json.loads(result.stdout.splitlines()[-1])["time"] >= 0.5


def test_table_index_is_the_nearest_around_the_circle():
    assert [Table(0, 30, 12).index(azimuth) for azimuth in (-80, -10, 50)] == [9, 0, 2]
    assert [Table(60, -10, 13).index(azimuth) for azimuth in (90, 0, -90)] == [0, 6, 12]


INLET = """
import json, subprocess, sys, pylsl
subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
live = subprocess.Popen([*sys.argv[1:], "--lsl", "ears"], stdout=subprocess.DEVNULL)
inlet = pylsl.StreamInlet(pylsl.resolve_byprop("name", "ears", timeout=60)[0])
samples = [inlet.pull_sample(30) for _ in range(100)]
print(json.dumps([inlet.info().get_channel_labels(), samples[-1][0], pylsl.local_clock() - samples[-1][1]]))
live.terminate()
sys.exit(live.wait())
"""


def read_lsl(command, folder, environment=os.environ):
    """The labels of a command's LSL stream, its hundredth sample, and the age of that."""
    # An LSL outlet listens on every interface, so it gets a network of its own.
    settings = "[multicast]\nResolveScope = machine\nListenAddress = 127.0.0.1\n[ports]\nIPv6 = disable\n"
    (folder / "lsl.cfg").write_text(settings)
    environment = environment | {"LSLAPICFG": str(folder / "lsl.cfg")}
    command = [*rig.isolated(), sys.executable, "-c", INLET, *command]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr
    assert "listens on every network interface" in result.stderr
    return json.loads(result.stdout)


@pytest.mark.parametrize("with_yaw", [False, True])
def test_lsl_stream_reaches_a_real_inlet(talk, tmp_path, with_yaw):
    (tmp_path / "yaw.csv").write_text("time,yaw\n0,100\n")
    command = [*COMMAND, "live", "--input", talk, *["--yaw", tmp_path / "yaw.csv"] * with_yaw]
    labels, sample, age = read_lsl(command, tmp_path)
    named = dict(zip(labels, sample, strict=True))
    assert (named["azimuth"], named["active"], named["condition"]) == (pytest.approx(30, abs=7), 1, 0)
    assert named.get("bearing") == (pytest.approx(130, abs=7) if with_yaw else None)
    assert 0 < age < 1


def test_machine_too_slow_for_real_time_is_told_so_and_does_not_fall_behind(talk, caplog):
    with rtloc.listen(input=talk) as live:
        process = live.localizer.process
        live.localizer.process = lambda block, yaw: time.sleep(0.025) or process(block, yaw=yaw)
        for _ in live:
            if "too slow" in caplog.text:
                break
    assert caplog.text.count("too slow for real time") == 1
    assert live.health.dropped > 0.3 * live.health.seconds


def clocked(arrivals):
    clock = Clock(1000)
    places = []
    for block, arrival in enumerate(arrivals, 1):
        clock.observe(10 * block, arrival)
        places.append(clock.place(10 * block))
    return np.array(places).T, clock.lost


def test_clock_tells_lost_audio_from_buffered_audio_and_from_drift():
    on_time = 100 + np.arange(1, 3001) / 100
    jitter = np.random.default_rng(0).exponential(0.002, 3000)
    (_, captured), lost = clocked(np.maximum.accumulate(np.where(on_time == 110, 110.5, on_time + jitter)))
    assert lost == 0
    np.testing.assert_allclose(captured[50:], on_time[50:], atol=0.002)

    gapped = on_time + 0.5 * (on_time > 110)
    (ends, captured), lost = clocked(gapped + jitter)
    assert lost == pytest.approx(500, abs=10)
    assert ends[-1] == 30_000 + lost
    np.testing.assert_allclose(captured[-500:], gapped[-500:], atol=0.003)

    for drift in (0.9995, 1.0005):
        (_, captured), lost = clocked(on_time * drift + jitter)
        assert lost == 0
        np.testing.assert_allclose(captured[50:], on_time[50:] * drift, atol=0.002)


def test_audio_that_follows_a_loss_in_the_driver_is_all_processed(monkeypatch):
    now = [0.0]
    monkeypatch.setattr("rtloc.live.live_localizer.time.perf_counter", lambda: now[0])

    class Gapped(Source):
        def blocks(self):
            for hop in range(200):
                now[0] = (hop + 1) / 100 + 0.501 * (hop >= 100)
                yield Block(talker(30)[160 * hop : 160 * hop + 160], 160 * hop, now[0])

    listener = LiveLocalizer(Gapped("gapped", RATE, None), rtloc.Localizer(RATE), Mend())
    times = rtloc.Estimates.concatenate(listener).time
    np.testing.assert_allclose(times, np.r_[1:101, 151:251] / 100)
    assert (listener.health.dropped, listener.health.lost) == (0, 0.5)


@pytest.mark.parametrize("delay_ms", [0.3, -1.77])
def test_channel_correction_delays_by_fractions_whatever_the_blocks(delay_ms):
    time = np.arange(4000)[:, None] / RATE
    corrector = ChannelCorrector(Mend(invert=True, delay_ms=delay_ms, gain_db=6.0206), RATE)
    blocks = np.split(np.sin(2 * np.pi * 1500 * time) * [1, 1], [0, 3, 500, 501])
    corrected = np.concatenate([corrector.process(block) for block in blocks])
    late = 8 / RATE + np.maximum([-delay_ms, delay_ms], 0) / 1000
    np.testing.assert_allclose(corrected[100:], (np.sin(2 * np.pi * 1500 * (time - late)) * [1, -2])[100:], atol=5e-3)


def spoken(azimuth):
    return at_ears(np.resize(sentence(), 5 * RATE), azimuth) + quiet(5) * 10


def late(audio, samples):
    return np.column_stack([audio[:, 0], np.roll(audio[:, 1], samples)])


FAULTS = {
    "swapped": lambda x: x[:, ::-1],
    "inverted": lambda x: x * [-1, 1],
    "delayed": lambda x: late(x, 40),
    "identical": lambda x: x[:, [0, 0]] * [1, 0.7],
    "dead": lambda x: x * [1, 0] + quiet(5),
    "clipping": lambda x: np.clip(x * 10, -1, 1),
    "unequal": lambda x: x * [1, 0.3],
    "no input": lambda x: 0 * x,
    "no speech": lambda x: quiet(5),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_check_names_each_fault_and_no_other(fault):
    findings = diagnose(FAULTS[fault](spoken(3)), FAULTS[fault](spoken(80)), RATE, (1, 2))
    assert [finding.name for finding in findings] == [fault]


def test_check_passes_good_wiring_and_a_talker_who_did_not_move_does_not():
    assert diagnose(spoken(-6), spoken(60), RATE, (1, 2)) == []
    assert [finding.name for finding in diagnose(spoken(3), spoken(3), RATE, (1, 2))] == ["no movement"]
    room, rng = SimulatedRoom(Head.bare(0.06), 0.6, 2), np.random.default_rng(0)
    findings = diagnose(*(place(sentence(), room, azimuth, 0, rng).T for azimuth in (0, 90)), RATE, (1, 2))
    assert [finding.name for finding in findings] == ["mismatch"]  # the wiring is good, but the model is for a head


def test_flags_that_the_check_advises_fix_files_too(tmp_path):
    def miswired(audio):
        return late(audio[:, ::-1], -23) * [0.3, -1]

    soundfile.write(tmp_path / "check.wav", miswired(np.concatenate([spoken(0), spoken(90)])), RATE)
    result = run("live", "--check", "--input", tmp_path / "check.wav")
    assert result.returncode == 1
    assert re.findall(r"^(\w+):", result.stdout, re.MULTILINE) == ["swapped", "inverted", "delayed", "unequal"]
    assert "straight ahead" in result.stderr
    flags = result.stdout.splitlines()[-1].split(": ")[1].split()
    soundfile.write(tmp_path / "talk.wav", miswired(talker(-40)), RATE)
    for command in (["locate"], ["live", "--seconds", 1.5, "--input"]):
        lines = run(*command, tmp_path / "talk.wav", *flags, "--format", "jsonl").stdout.splitlines()
        found = np.median([json.loads(line)["azimuth"] for line in lines[-50:]])
        assert found == pytest.approx(rtloc.locate(talker(-40), RATE).overall_azimuth, abs=3)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--osc", "nowhere"], "PORT or HOST:PORT"),
        (["--osc", "9", "--osc-table", "1,0,3"], "FIRST,STEP,COUNT"),
        (["--osc-table", "0,5,3"], "Add --osc"),
        (["--delay", "nan"], "delay of nan"),
        (["--record", "kept.mp3"], "ends in .wav"),
        (["--device", "1"], "takes the place of a device"),
        (["--method", "nmf-offline"], "whole recording"),
        (["--check", "--invert"], "raw input"),
    ],
)
def test_bad_options_get_one_line(talk, tmp_path, arguments, words):
    assert_refused(run("live", "--input", talk, *arguments, cwd=tmp_path), words)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("start", [40, -75, 140, -110, 178])
def test_robot_of_the_docs_ends_up_facing_the_talker(start):
    script = Path(__file__).parents[2] / "docs" / "robot.py"
    result = subprocess.run([sys.executable, script, str(start)], capture_output=True, text=True, check=True)
    assert abs(float(re.search(r"The talker is now at (\S+)", result.stdout)[1])) <= 10
