"""`rtloc live` through a real JACK stream at 48 kHz, with a period of 256 frames.

python -m bench.live delay    # from a sound's onset at the device to its estimate at a consumer
python -m bench.live soak     # memory, CPU and lost hops over half an hour
"""

import os
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import psutil
import soundfile
import typer
from scipy.signal import resample_poly

from rtloc.cli.terminal import table
from rtloc.grid import Floats, grid_error
from rtloc.scenes.corpus import speaking
from scripts.support import helpers, rig

RATE, PERIOD, HOP = 48_000, 256, 480
app = typer.Typer(add_completion=False)


@contextmanager
def _playing(server: Any, audio: Floats, heard: list[tuple[Floats, float]] | None = None) -> Iterator[None]:
    """Loop audio into the microphones. `heard` gets each period as the microphones deliver it, and when."""
    os.environ.update(server.env)
    import sounddevice

    at = 0

    def callback(given: Floats, out: Floats, frames: int, *_: object) -> None:
        nonlocal at
        if heard is not None:
            heard.append((given.copy(), time.time()))
        out[:] = audio.take(range(at, at + frames), axis=0, mode="wrap")
        at += frames

    with sounddevice.Stream(RATE, PERIOD, "loopback", 2, "float32", "low", callback=callback):
        yield
    sounddevice._terminate()  # PortAudio aborts if its JACK server is gone by the time that Python exits


def _onsets(audio: Floats) -> np.ndarray:
    sounding = np.flatnonzero(audio.any(axis=1))
    return sounding[np.diff(sounding, prepend=-RATE) > RATE // 3]


@app.command()
def delay(onsets: int = 100) -> None:
    """Half-second words from changing directions, with silence between. A second client of the server sees each
    period arrive, and the recording tells where each onset fell in rtloc's own stream."""
    rng, parts = np.random.default_rng(0), []
    azimuths = np.resize([30, -20, 10, -35], onsets)
    for number, azimuth in enumerate(azimuths):
        dry = helpers.sentence(number % 2)
        start = 160 * rng.choice(np.flatnonzero(speaking(dry)[:-60]))
        word = resample_poly(helpers.at_ears(dry[start : start + 8000], azimuth), 3, 1)
        parts += [np.zeros((rng.integers(RATE // 2, RATE), 2)), word]
    audio = np.concatenate([*parts, np.zeros((2 * RATE, 2))]).astype(np.float32)

    periods: list[tuple[Floats, float]] = []
    with rig.server("jack", RATE, name="rtloc-bench") as server:
        live = server.live("--record", server.folder / "kept.wav").wait_for(0.5)
        with _playing(server, audio, periods):
            time.sleep(len(audio) / RATE - 1)
        messages = live.end(signal.SIGINT)[1]
        theirs = _onsets(soundfile.read(server.folder / "kept.wav")[0])
    ours, arrivals = _onsets(np.concatenate([block for block, _ in periods])), [when for _, when in periods]

    rows, steps = {round(100 * row["time"]): row for row in live.rows}, []
    for mine, its, azimuth in zip(ours, theirs, azimuths, strict=True):
        hop = its // HOP + 1
        to_end = hop * HOP - its
        onset = arrivals[mine // PERIOD] - (PERIOD - mine % PERIOD) / RATE
        delivered = arrivals[(mine + to_end - 1) // PERIOD]
        later = [rows[n] for n in range(hop, hop + 80) if n in rows]
        right = [row["read"] for row in later if row["active"] and grid_error(row["azimuth"], azimuth) <= 5]
        first, found = later[0]["read"], right[0] if right else np.inf
        steps.append(
            [
                to_end / RATE,
                delivered - onset - to_end / RATE,
                first - delivered,
                first - onset,
                found - first,
                found - onset,
            ]
        )
    names = [
        "waiting for the hop to end",
        "waiting for the driver's period",
        "from the hop's last sample to its line",
        "= onset to the first estimate that includes it",
        "recognising a talker",
        "= onset to an active estimate within 5 degrees",
    ]
    figures = 1000 * np.percentile(steps, [50, 99], axis=0, method="higher").T
    lines = [[name, f"{median:.2f}", f"{p99:.2f}"] for name, (median, p99) in zip(names, figures, strict=True)]
    print(table([[f"milliseconds, {onsets} onsets", "median", "p99"], *lines]), messages, sep="\n")


@app.command()
def soak(minutes: float = 30) -> None:
    """The demo clip over and over, with JSON lines going to a reader."""
    with rig.server("jack", RATE, name="rtloc-bench") as server:
        live = server.live().wait_for(0.5)
        process, memory = psutil.Process(live.process.pid), []
        with _playing(server, resample_poly(helpers.clip(), 3, 1).astype(np.float32)):
            process.cpu_percent()
            for _ in range(30):
                time.sleep(2 * minutes)
                memory.append(process.memory_info().rss / 2**20)
            load = process.cpu_percent()
        messages = live.end(signal.SIGINT)[1]
    print(f"memory: {memory[0]:.1f} MB at first, {memory[-1]:.1f} MB at the end, {max(memory):.1f} MB at most")
    print(f"CPU: {load:.1f}% of one core")
    print(f"{len(live.rows)} lines in {live.rows[-1]['time']:.2f} s of stream time")
    print(messages or "nothing dropped or lost")


if __name__ == "__main__":
    app()
