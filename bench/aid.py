"""The aid beside a pass-through, in a real JACK stream at 48 kHz with blocks of 64.

python -m bench.aid

Another client of the server plays the sound and records both ends, so the round trip is measured from outside.
"""

import json
import os
import re
import signal
import subprocess
import sys
import time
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
SYSTEMS = ("pass-through", "rtloc aid", "rtloc aid, with the display")


def serve(system: str, result: Path) -> None:
    """Be one of the systems until SIGINT, with a timer around the audio callback."""
    import sounddevice

    times, xruns, plain = [], 0, sounddevice.Stream

    def timed_stream(*arguments: Any, callback: Any, **options: Any) -> Any:
        def timed(given: Floats, out: Floats, frames: int, clock: Any, status: Any) -> None:
            nonlocal xruns
            start = time.perf_counter()
            callback(given, out, frames, clock, status)
            times.append(time.perf_counter() - start)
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

        sounddevice.Stream, sys.argv = (
            timed_stream,
            ["rtloc", "aid", "--device", "loopback", "--output-channels", "3,4"],
        )
        if system == SYSTEMS[2]:
            os.environ["FORCE_COLOR"] = "1"  # draw as in a terminal
            sys.argv += ["--format", "text"]
        main()
    result.write_text(json.dumps({"times": times[RATE // BLOCK :], "xruns": xruns}))


def _measure(system: str, seconds: int) -> list[str]:
    with rig.server("jack", RATE, name="rtloc-bench", channels=4, period=BLOCK) as server:
        result = server.folder / "result.json"
        command = [sys.executable, "-m", "bench.aid", "--system", system, "--result", result]
        served = server.start(
            command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, stdin=subprocess.DEVNULL, text=True
        )
        served.stdout.readline()
        reader = server.start(["cat"], stdin=served.stdout)
        processes = [psutil.Process(served.pid), *psutil.Process(served.pid).children()]
        for process in processes:
            process.cpu_percent()
        heard = server.play_and_record(np.resize(inputs.scene(RATE), (seconds * RATE, 2)))
        load = sum(process.cpu_percent() for process in processes)
        served.send_signal(signal.SIGINT)
        late = re.search(r"late on (\d+) hops", served.stderr.read())
        reader.wait()
        kept = json.loads(result.read_text())
    delays = [
        delay_of(heard[at : at + 4800, 0], heard[at : at + 9600, 2]) for at in range(RATE, len(heard) - RATE, RATE // 4)
    ]
    trip = np.median([delay for delay in delays if delay is not None]) / RATE
    median, p99 = 1e6 * np.percentile(kept["times"], [50, 99])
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
    system: Annotated[str | None, typer.Option(hidden=True)] = None,
    result: Annotated[Path | None, typer.Option(hidden=True)] = None,
) -> None:
    """The CPU is that of all of a system's processes and threads, in percent of one core."""
    if system and result:
        serve(system, result)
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
    print(table([header, *(_measure(each, seconds) for each in SYSTEMS)]))


if __name__ == "__main__":
    typer.run(main)
