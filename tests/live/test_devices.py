"""Through real PortAudio streams, on JACK and PulseAudio servers that the tests start themselves."""

import re
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack

import numpy as np
import pytest
import soundfile
from scipy import signal as scipy_signal

from rtloc import locate
from rtloc.geometry.known_devices import known_microphones
from scripts.support import rig
from scripts.support.helpers import RATE, assert_refused, at_array, run, sentence, talker

KINDS = [
    pytest.param(kind, marks=pytest.mark.skipif(bool(rig.missing(kind)), reason=f"needs {rig.missing(kind)}"))
    for kind in rig.PROGRAMS
]
needs_jack = KINDS[0].marks[0]


def at_rate(audio, rate):
    return scipy_signal.resample_poly(audio, rate, RATE)


def column(rows, name):
    return np.array([row[name] for row in rows], float)


@pytest.mark.parametrize("rate", [16000, 44100, 48000])
@pytest.mark.parametrize("kind", KINDS)
def test_played_scene_gives_the_right_azimuth(kind, rate):
    with rig.server(kind, rate) as server:
        live = server.live().wait_for(0.1)
        assert server.play(at_rate(talker(30), rate)).wait(60) == 0
        assert live.end(signal.SIGINT)[0] == 0
    active = [row for row in live.rows if row["active"]]
    assert len(active) > 100
    assert np.median(column(active, "azimuth")) == pytest.approx(locate(talker(30), RATE).overall_azimuth, abs=2.5)
    assert (np.diff(column(live.rows, "time")) > 0).all()


@pytest.mark.parametrize("kind", KINDS)
def test_killed_server_ends_the_run_with_one_line_and_a_whole_recording(kind, tmp_path):
    with rig.server(kind) as server:
        live = server.live("--record", tmp_path / "kept.wav").wait_for(0.5)
        server.process.kill()
        status, messages = live.end(seconds=10)
    assert status == 1
    assert re.fullmatch(r"rtloc: \w+ gives no more audio\. .*\n", messages)
    assert locate(tmp_path / "kept.wav").time[-1] >= live.rows[-1]["time"] - 0.011


@needs_jack
def test_killed_server_does_not_hang_a_python_program_at_exit():
    code = "import rtloc\nwith rtloc.listen('loopback') as live:\n  for hops in live: print(len(hops), flush=True)"
    with rig.server("jack") as server:
        program = server.start([sys.executable, "-c", code], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        assert program.stdout.readline() == "1\n"
        server.process.kill()
        assert "gives no more audio" in program.communicate(timeout=10)[1]


@pytest.mark.parametrize("kind", KINDS)
def test_stalled_worker_drops_old_audio_and_keeps_the_time(kind):
    code = """
import sys, time, rtloc
with rtloc.listen(sys.argv[1]) as live:
    stalled = False
    for hops in live:
        now, skipped = time.time(), live.health.dropped + live.health.lost
        print(hops.time[-1], now - live.epoch - hops.time[-1], skipped, now)
        if hops.time[-1] > 1 and not stalled:
            stalled = not time.sleep(0.5)
        if hops.time[-1] > 3:
            break
"""
    with rig.server(kind) as server:
        program = server.start([sys.executable, "-c", code, server.device], stdout=subprocess.PIPE, text=True)
        stream, age, skipped, wall = np.loadtxt(program.communicate(timeout=60)[0].splitlines()).T
    assert np.diff(stream).max() > 0.35
    assert skipped[-1] == pytest.approx(stream[-1] - len(stream) / 100, abs=0.03)
    assert np.median(age[-50:]) < 0.15
    assert np.median((wall - stream)[-50:]) == pytest.approx(np.median((wall - stream)[20:70]), abs=0.1)


@pytest.mark.parametrize("kind", KINDS)
def test_times_stay_right_after_the_whole_process_was_frozen(kind):
    with rig.server(kind) as server:
        live = server.live().wait_for(1)
        live.process.send_signal(signal.SIGSTOP)
        time.sleep(0.5)
        live.process.send_signal(signal.SIGCONT)
        status, messages = live.wait_for(3.5).end(signal.SIGTERM)
    assert status == 0
    assert "rtloc dropped" in messages
    stream, stamped, read = (column(live.rows, name) for name in ("time", "wall_time", "read"))
    assert np.median((read - stamped)[-50:]) == pytest.approx(0, abs=0.1)
    assert np.median((read - stream)[-50:]) == pytest.approx(np.median((read - stream)[20:70]), abs=0.1)


@pytest.mark.parametrize("kind", KINDS)
def test_consumer_that_stops_reading_stalls_nobody(kind):
    import fcntl

    with rig.server(kind) as server, ExitStack() as stack, socket.socket(type=socket.SOCK_DGRAM) as receiver:
        receiver.bind(("127.0.0.1", 0))
        receiver.settimeout(60)
        live = rig.Live(
            stack, "--device", server.device, "--osc", receiver.getsockname()[1], read=False, env=server.env
        )
        fcntl.fcntl(live.process.stdout, fcntl.F_SETPIPE_SZ, 4096)  # full within half a second
        hops = 0
        while hops < 300:
            hops += receiver.recv(100).startswith(b"/rtloc/time")
        status, messages = live.end(signal.SIGTERM, seconds=10)
    assert status == 0
    assert "standard output was read too slowly" in messages
    assert "microphone permission" in messages


@needs_jack
def test_devices_are_listed_and_bad_choices_are_named():
    with rig.server("jack") as server:
        assert re.search(r"\d loopback +JACK.* 2 +48000", run("devices", env=server.env).stdout)
        cases = [
            (["--device", "headset"], "loopback (JACK"),
            (["--device", "99"], "no input device matches"),
            (["--device", "o", "--host-api", "none"], "There are: ALSA"),
            (["--device", ""], "several devices match"),
            (["--device", "loop", "--channels", "1,3"], "channels 1 to 2"),
            (["--device", "loop", "--sample-rate", "16000"], "Its own rate is 48000"),
            (["--device", "loop", "--block-size", "1"], "16 to 8192"),
        ]
        for arguments, words in cases:
            assert_refused(run("live", *arguments, env=server.env), words)
        small = run(
            "live", "--host-api", "jack", "--device", "LOOP", "--block-size", 64, "--seconds", 0.3, env=server.env
        )
        assert small.returncode == 0
        assert '"condition":"ok"' in small.stdout


@needs_jack
def test_mono_device_is_refused():
    with rig.server("jack", channels=1) as server:
        assert_refused(run("live", "--device", "loopback", env=server.env), "loopback is mono")


def patched(change):
    """The command, after a change to the library."""
    return [sys.executable, "-c", f"{change}\nfrom rtloc.cli.main import main\nmain()"]


@needs_jack
@pytest.mark.parametrize(
    ("change", "words"),
    [
        (
            "from rtloc.live.sources import Source; Source.deliver = lambda *_: 1 / 0",
            "audio thread failed: ZeroDivision",
        ),
        (
            "from rtloc.dsp.channel_correction import ChannelCorrector; ChannelCorrector.process = lambda *_: 1 / 0",
            "worker failed: ZeroDivision",
        ),
        ("from rtloc.sinks import lines; lines.json_lines = lambda *_: 1 / 0", "standard output failed: division"),
        (
            "import sounddevice as s\n"
            "def busy(*_, **__): raise s.PortAudioError('Error opening InputStream: Device unavailable', -9985)\n"
            "s.InputStream = busy",
            "Device unavailable. Another program",
        ),
    ],
)
def test_fault_on_any_thread_gives_one_line(change, words):
    with rig.server("jack") as server:
        command = [*patched(change), "live", "--device", "loopback"]
        assert_refused(subprocess.run(command, env=server.env, capture_output=True, text=True, timeout=60), words)


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere, sounddevice brings its own PortAudio")
def test_without_portaudio_the_package_is_named_and_files_still_work():
    hidden = (
        "import ctypes.util as u; find = u.find_library; u.find_library = lambda n: None if 'port' in n else find(n)"
    )
    for command in ("live", "devices"):
        assert_refused(subprocess.run([*patched(hidden), command], capture_output=True, text=True), "libportaudio2")
    assert subprocess.run([*patched(hidden), "demo"], capture_output=True).returncode == 0


def loopback_is(*names):
    """The command, for which JACK's loopback has the card of these known devices."""
    return patched(
        "from dataclasses import replace; from rtloc.geometry.known_devices import DEVICES\n"
        f"DEVICES.update({{name: replace(DEVICES[name], card='loopback') for name in {names}}})"
    )


@needs_jack
def test_known_device_is_named_and_live_uses_its_raw_microphones(tmp_path):
    raw = at_array(sentence(), -130, known_microphones("respeaker-usb").positions)
    command = loopback_is("respeaker-usb")
    with rig.server("jack", RATE, channels=6) as server:
        listing = subprocess.run([*command, "devices"], env=server.env, capture_output=True, text=True).stdout
        assert re.search(r"loopback +JACK.* 6 +16000 .*respeaker-usb", listing)
        live = server.live("--record", tmp_path / "kept.wav", command=command).wait_for(0.1)
        assert server.play(np.column_stack([raw.mean(axis=1), raw, np.zeros(len(raw))])).wait(60) == 0
        status, messages = live.end(signal.SIGINT)
    assert status == 0
    assert "has the microphones of respeaker-usb" in messages
    assert np.median(column([row for row in live.rows if row["active"]], "azimuth")) == pytest.approx(-130, abs=4)
    assert soundfile.info(tmp_path / "kept.wav").channels == 4
    assert locate(tmp_path / "kept.wav", microphones="respeaker-usb").overall_azimuth == pytest.approx(-130, abs=4)


@needs_jack
def test_card_that_two_devices_share_needs_a_choice():
    command = [*loopback_is("matrix-creator", "matrix-voice"), "live", "--device", "loopback", "--seconds", "0.2"]
    with rig.server("jack", RATE, channels=8) as server:
        options = {"env": server.env, "capture_output": True, "text": True, "timeout": 60}
        assert_refused(subprocess.run(command, **options), "matrix-creator or matrix-voice", "--microphones")
        assert subprocess.run([*command, "--microphones", "matrix-voice"], **options).returncode == 0
