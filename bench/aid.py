"""The aid beside a pass-through, in a real JACK stream at 48 kHz with blocks of 64.

    python -m bench.aid
    python -m bench.aid --seconds 1800 --together

Another client of the server plays the sound and records both ends, so the round trip is measured from outside.
"""

import json
import os
import re
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import psutil
import typer

from bench import inputs
from rtloc.benchmark.loopback import delay_of
from rtloc.cli.terminal import table
from rtloc.grid import Floats
from scripts.support import rig

RATE, BLOCK = 48_000, 64
SYSTEMS = ("pass-through", "rtloc aid", "rtloc aid, with the display", "rtloc aid, four microphones")
_RECORDED_SECONDS = 20  # for the round trip. After them the sound only plays


def serve(system: str, seconds: int, result: Path) -> None:
    """Be one of the systems until SIGINT, with a timer around the audio callback."""
    import sounddevice

    times = np.zeros((seconds + 60) * RATE // BLOCK)  # a list would grow in the callback
    calls = xruns = 0
    plain = sounddevice.Stream

    def timed_stream(*arguments: Any, callback: Any, **options: Any) -> Any:
        def timed(given: Floats, out: Floats, frames: int, clock: Any, status: Any) -> None:
            nonlocal calls, xruns
            start = time.perf_counter()
            callback(given, out, frames, clock, status)
            times[calls % len(times)] = time.perf_counter() - start
            calls += 1
            xruns += bool(status)

        return plain(*arguments, callback=timed, **options)

    def pass_through(given: Floats, out: Floats, *_: object) -> None:
        out[:, :2], out[:, 2:] = 0, given

    if system == SYSTEMS[0]:
        signal.signal(signal.SIGINT, lambda *_: None)
        with timed_stream(RATE, BLOCK, "loopback", (2, 4), "float32", "low", callback=pass_through):
            print('{"time": 1}', flush=True)
            signal.pause()
    else:
        from rtloc.cli.main import main

        sounddevice.Stream = timed_stream
        sys.argv = ["rtloc", "aid", "--device", "loopback", "--output-channels"]
        sys.argv += ["5,6", "--microphones", "behind-the-ear"] if system == SYSTEMS[3] else ["3,4"]
        if system == SYSTEMS[2]:
            os.environ["FORCE_COLOR"] = "1"  # draw as in a terminal
            sys.argv += ["--format", "text"]
        main()
    percentiles = np.percentile(times[RATE // BLOCK : calls], [50, 99]).tolist()
    result.write_text(json.dumps({"times": percentiles, "xruns": xruns}))


def _measure(system: str, seconds: int) -> list[str]:
    audio = inputs.scene(RATE)
    if system == SYSTEMS[3]:  # the rear microphones hear it a sample later
        audio = np.hstack([audio, np.roll(audio, 1, axis=0)])
    microphones = audio.shape[1]
    name = "rtloc-bench" if system == SYSTEMS[0] else "rtloc-bench-aid"
    with rig.server("jack", RATE, name=name, channels=microphones + 2, period=BLOCK) as server:
        result = server.folder / "result.json"
        command = [sys.executable, "-m", "bench.aid", "--system", system, "--seconds", seconds, "--result", result]
        served = server.start(
            command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, stdin=subprocess.DEVNULL, text=True
        )
        served.stdout.readline()
        reader = server.start(["cat"], stdin=served.stdout)
        processes = [psutil.Process(served.pid), *psutil.Process(served.pid).children()]
        for process in processes:
            process.cpu_percent()
        heard = server.play_and_record(np.resize(audio, (min(seconds, _RECORDED_SECONDS) * RATE, microphones)))
        if seconds > _RECORDED_SECONDS:
            server.play(audio, loop=True)
            time.sleep(seconds - _RECORDED_SECONDS)
        load = sum(process.cpu_percent() for process in processes)
        served.send_signal(signal.SIGINT)
        late = re.search(r"late on (\d+) hops", served.stderr.read())
        reader.wait()
        kept = json.loads(result.read_text())
    starts = range(RATE, len(heard) - RATE, RATE // 4)
    delays = [delay_of(heard[at : at + 4800, 0], heard[at : at + 9600, -2]) for at in starts]
    trip = np.median([delay for delay in delays if delay is not None]) / RATE
    median, p99 = 1e6 * np.array(kept["times"])
    return [
        system,
        f"{1e3 * trip:.2f}",
        f"{median:.0f}",
        f"{p99:.0f}",
        f"{p99 * RATE / BLOCK / 1e4:.0f}",
        late[1] if late else "0",
        str(kept["xruns"]),
        f"{load:.1f}",
    ]


def main(
    seconds: int = 60,
    together: Annotated[
        bool, typer.Option(help="Run only the pass-through and the aid, at the same time, each on its own server.")
    ] = False,
    system: Annotated[str | None, typer.Option(hidden=True)] = None,
    result: Annotated[Path | None, typer.Option(hidden=True)] = None,
) -> None:
    """The CPU is that of all of a system's processes and threads, in percent of one core."""
    if system and result:
        serve(system, seconds, result)
        return
    header = [
        f"{seconds} s",
        "round trip, ms",
        "callback median, us",
        "p99, us",
        "p99, % of a block",
        "late filters",
        "xruns",
        "CPU, %",
    ]
    with ThreadPoolExecutor(2 if together else 1) as pool:
        print(table([header, *pool.map(partial(_measure, seconds=seconds), SYSTEMS[:2] if together else SYSTEMS)]))


if __name__ == "__main__":
    typer.run(main)
