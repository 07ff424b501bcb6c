"""Real sound servers without a sound card, and `rtloc live` as a process to watch. bench/ uses them too."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import pytest
import soundfile

from scripts.support.helpers import COMMAND

PROGRAMS = {"jack": ("jackd", "jack_lsp"), "pulse": ("pulseaudio", "pactl", "paplay")}
DEVICES = {"jack": "loopback", "pulse": "pulse"}
_PLAY = (
    "import sys, sounddevice, soundfile; "
    "sounddevice.play(*soundfile.read(sys.argv[1], dtype='float32'), device='loopback', blocking=True, "
    "loop=sys.argv[2] == 'True')"
)
_PLAY_AND_RECORD = (
    "import sys, numpy, sounddevice; sounddevice.default.device = 'loopback'; "
    "numpy.save('heard.npy', sounddevice.playrec(numpy.load('played.npy'), channels=int(sys.argv[1]), blocking=True))"
)


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)


def isolated():
    """The start of a command that runs in a network of its own."""
    command = ["unshare", "--net", "--map-root-user"]
    if not (shutil.which("unshare") and shutil.which("ip")) or subprocess.run([*command, "true"]).returncode:
        pytest.skip("needs unshare, ip, and leave to make a network namespace")
    return command


def missing(kind):
    return [program for program in PROGRAMS[kind] if not shutil.which(program)]


class Server:
    """JACK's dummy driver with a loopback, or PulseAudio with a null sink, reached through its own folder alone."""

    def __init__(self, kind, rate, stack, channels=2, name="rtloc", period=256):
        """JACK has room for eight names, and a killed server's stays until it is used again: so names are fixed."""
        self.kind, self.rate, self.device, self._stack = kind, rate, DEVICES[kind], stack
        self.channels = channels
        self.folder = folder = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        self.env = os.environ | dict.fromkeys(("HOME", "XDG_RUNTIME_DIR", "XDG_CONFIG_HOME"), str(folder))
        self.env |= dict.fromkeys(("DBUS_SESSION_BUS_ADDRESS", "DBUS_SYSTEM_BUS_ADDRESS"), f"unix:path={folder}/none")
        self.env |= {"PULSE_SERVER": f"unix:{folder}/pulse.sock", "PULSE_SINK": "mic", "PULSE_SOURCE": "mic.monitor"}
        self.env |= {"JACK_DEFAULT_SERVER": name, "JACK_NO_START_SERVER": "1", "JACK_NO_AUDIO_RESERVATION": "1"}
        if kind == "jack":
            command = f"jackd -n {name} -R -P 70 -S -L {channels} -d dummy -r {rate} -p {period}".split()
        else:
            command = [
                "pulseaudio",
                "-n",
                "--daemonize=no",
                "--exit-idle-time=-1",
                "--use-pid-file=no",
                "--disable-shm=yes",
            ]
            command += ["-L", f"module-null-sink sink_name=mic format=float32le rate={rate} channels=2 norewinds=1"]
            command += ["-L", f"module-native-protocol-unix socket={folder}/pulse.sock auth-anonymous=1"]
        self.process = self.start(command)
        probe = ["jack_lsp"] if kind == "jack" else ["pactl", "info"]
        wait_until(lambda: subprocess.run(probe, env=self.env, capture_output=True, timeout=20).returncode == 0)

    def start(self, command, **options):
        """A client, or the server itself. It is ended with the rig."""
        options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL} | options
        return started(self._stack, command, env=self.env, **options)

    def play(self, audio, loop=False):
        """Start to play (frames, channels) into the microphones. On JACK, it can `loop` until the rig ends."""
        path = self.folder / f"{time.monotonic_ns()}.wav"
        soundfile.write(path, audio, self.rate, "FLOAT")
        return self.start([sys.executable, "-c", _PLAY, path, loop] if self.kind == "jack" else ["paplay", path])

    def live(self, *arguments, **options):
        """`rtloc live` on the microphones. PulseAudio has no rate of its own to report, so it is given."""
        rate = ["--sample-rate", self.rate] if self.kind == "pulse" else []
        return Live(self._stack, "--device", self.device, *rate, *arguments, env=self.env, **options)

    def aid(self, *arguments, **options):
        """`rtloc aid` on a JACK server of four channels: it hears the first two, and plays to the others."""
        return self.live("--output-channels", "3,4", *arguments, name="aid", stdin=subprocess.DEVNULL, **options)

    def play_and_record(self, audio):
        """Play into the microphones, and return all channels as another client of the server hears them."""
        np.save(self.folder / "played.npy", audio.astype(np.float32))
        recorder = self.start([sys.executable, "-c", _PLAY_AND_RECORD, self.channels], cwd=self.folder)
        assert recorder.wait(120 + len(audio) / self.rate) == 0
        return np.load(self.folder / "heard.npy")


def started(stack, command, **options):
    process = subprocess.Popen(list(map(str, command)), **options)

    def end():
        process.terminate()
        try:
            process.wait(3)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()

    stack.callback(end)
    return process


@contextmanager
def server(kind, rate=48000, **options):
    with ExitStack() as stack:
        yield Server(kind, rate, stack, **options)


class Live:
    """`rtloc live` or `aid`, whose JSON lines gather in `rows` with the wall-clock time at which each was read."""

    def __init__(self, stack, *arguments, read=True, command=COMMAND, name="live", **options):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        self.process = started(stack, [*command, name, *arguments], **pipes, **options)
        self.rows = []
        self._reader = threading.Thread(target=self._read if read else None, daemon=True)
        self._reader.start()

    def _read(self):
        for line in self.process.stdout:
            now = time.time()
            self.rows.append(json.loads(line) | {"read": now})

    def wait_for(self, seconds):
        """Until the stream time has reached `seconds`."""
        wait_until(
            lambda: (self.rows and self.rows[-1]["time"] >= seconds) or self.process.poll() is not None, 60 + seconds
        )
        assert self.rows, self.process.stderr.read()
        return self

    def end(self, signal=None, seconds=30):
        """Its exit status and its messages."""
        if signal:
            self.process.send_signal(signal)
        status = self.process.wait(seconds)
        self._reader.join(10)
        return status, self.process.stderr.read()
