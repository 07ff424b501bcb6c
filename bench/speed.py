"""Every interface on small and large inputs, beside the peers, in one run and one table.

python -m bench.speed                  # about ten minutes
python -m bench.speed hops separation  # some of its parts
"""

import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from threadpoolctl import threadpool_limits

import rtloc
from bench import inputs
from bench.commands import cost, first_line
from bench.peers import StreamingSrp, fast_mnmf2, ilrma
from rtloc.benchmark.machine import describe_machine
from rtloc.benchmark.timing import Process, in_hops, time_hops
from rtloc.cli.terminal import table
from rtloc.grid import HOPS_PER_SECOND, RATE, Floats
from rtloc.localization.methods import CAUSAL
from scripts.support.baseline import Baseline
from scripts.support.helpers import write_data_folder

type Rows = Iterator[list[str]]
RATES, BLOCKS = (16_000, 44_100, 48_000), (16, 160, 4096)
_BASELINE = "plain baseline"


def _in_turns(jobs: Mapping[str, Callable[[], float]], turns: int) -> dict[str, float]:
    """Each job's median. They take turns, so that a busy moment of the machine falls on all alike."""
    with threadpool_limits(1):
        figures = [[job() for job in jobs.values()] for _ in range(turns)]
    return dict(zip(jobs, np.median(figures, axis=0), strict=True))


def _seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def _hop_job(process: Process, rate: int, paced: bool) -> Callable[[], float]:
    blocks = in_hops(inputs.scene(), RATE, rate)
    return lambda: float(np.median(time_hops(process, blocks, 100, paced).compute))


def _stream_job(process: Process, audio: Floats, rate: int, size: int) -> Callable[[], float]:
    blocks = np.split(audio, range(size, len(audio), size))
    return lambda: _seconds(lambda: [process(block) for block in blocks]) * rate / HOPS_PER_SECOND / len(audio)


def _beside_baseline(title: str, jobs: Mapping[str, Callable[[], float]], turns: int, paced: bool = False) -> Rows:
    times = _in_turns({_BASELINE: _hop_job(Baseline().process, RATE, paced), **jobs}, turns)
    for name, seconds in times.items():
        yield [
            f"{title}: {name}",
            f"{1e6 * seconds:.0f} us a hop",
            f"{times[_BASELINE] / seconds:.1f} times the baseline",
            "",
        ]


def hops(_: Path) -> Rows:
    """A hop a call."""
    systems: dict[str, tuple[Process, int]] = {"pyroomacoustics SRP-PHAT": (StreamingSrp().process, RATE)}
    for method, rate in (("tracker", RATE), ("tracker", 48_000), ("nmf", RATE)):
        systems[f"{method}, {rate / 1000:g} kHz"] = rtloc.Localizer(rate, method=method).process, rate
    for title, paced, turns in (("tight loop", False, 15), ("paced", True, 5)):
        yield from _beside_baseline(
            title, {name: _hop_job(*system, paced) for name, system in systems.items()}, turns, paced
        )


def blocks(_: Path) -> Rows:
    """`Localizer.process` and `HearingAid.process`."""
    jobs = {}
    makers: dict[str, Callable[[int], rtloc.Localizer | rtloc.HearingAid]]
    makers = {method: partial(rtloc.Localizer, method=method) for method in CAUSAL}
    makers |= {"aid": rtloc.HearingAid, "aid of four": partial(rtloc.HearingAid, microphones="behind-the-ear")}
    for name, make in makers.items():
        for rate in RATES:
            audio = inputs.scene(rate)[: 2 * rate]
            if name == "aid of four":  # the rear microphones hear it a sample later
                audio = np.hstack([audio, np.roll(audio, 1, axis=0)])
            process = make(rate).process
            for size in BLOCKS:
                jobs[f"{name}, {rate / 1000:g} kHz, blocks of {size}"] = _stream_job(process, audio, rate, size)
    yield from _beside_baseline("process", jobs, 5)


def arrays(_: Path) -> Rows:
    """`locate`."""

    def job(seconds: int, rate: int) -> Callable[[], float]:
        audio = np.resize(inputs.scene(rate), (seconds * rate, 2))
        return lambda: _seconds(partial(rtloc.locate, audio, rate)) / seconds / HOPS_PER_SECOND

    sizes = ((3, RATE), (60, RATE), (60, 48_000))
    yield from _beside_baseline(
        "locate", {f"{seconds} s, {rate / 1000:g} kHz": job(seconds, rate) for seconds, rate in sizes}, 7
    )
    yield from _beside_baseline("locate", {"an hour, 16 kHz": job(3600, RATE)}, 1)


def separation(_: Path) -> Rows:
    """`separate` beside pyroomacoustics."""
    pairs = {"binaural+bss": "ILRMA", "binaural": "ILRMA", "refined": "FastMNMF2"}
    for seconds, turns in ((2.5, 15), (30, 1)):
        audio = np.resize(inputs.scene(), (int(seconds * RATE), 2))
        works: dict[str, Callable[[], object]] = {
            "ILRMA": partial(ilrma, audio, RATE, 2),
            "FastMNMF2": partial(fast_mnmf2, audio, RATE, 2),
        }
        works |= {method: partial(rtloc.separate, audio, RATE, method=method) for method in pairs}
        times = _in_turns({name: partial(_seconds, work) for name, work in works.items()}, turns)
        for name, spent in times.items():
            ratio = f"{spent / times[pairs[name]]:.2f} of {pairs[name]}'s" if name in pairs else ""
            yield [f"separate, {seconds:g} s: {name}", f"{spent:.3f} s", ratio, ""]


def _command(folder: Path, name: str, *arguments: object, turns: int = 1) -> list[str]:
    seconds, cpu, megabytes = np.median([cost(*arguments, cache=folder / "cache") for _ in range(turns)], axis=0)
    return [name, f"{seconds:.2f} s", f"{cpu:.2f} s of CPU", f"{megabytes:.0f}"]


def start(folder: Path) -> Rows:
    """From a new process to the first estimate."""
    short = inputs.write(folder / "short.wav", 3)
    yield _command(folder, "import rtloc", "-c", "import rtloc", turns=5)
    yield _command(folder, "rtloc --help", "-m", "rtloc", "--help", turns=5)
    for name, command, turns in (
        ("cold cache", "locate", 1),
        ("warm cache", "locate", 5),
        ("warm cache", "live --input", 3),
    ):
        arguments = [*command.split(), short, "--format", "jsonl"]
        seconds = np.median([first_line(*arguments, cache=folder / "start") for _ in range(turns)])
        yield [f"first estimate of rtloc {command}, {name}", f"{seconds:.2f} s", "", ""]


def commands(folder: Path) -> Rows:
    """On 16-bit WAV at 48 kHz, with start-up."""
    short, minute, ten, hour = (inputs.write(folder / f"{seconds}.wav", seconds) for seconds in (3, 60, 600, 3600))
    runs: dict[str, list[object]] = {
        "locate, 3 s, compiling": ["locate", short],
        "locate, 3 s": ["locate", short],
        "locate, 1,000 files of 3 s": ["locate", *[short] * 1000],
        "locate, an hour": ["locate", hour],
        "locate, an hour, JSON lines": ["locate", hour, "--format", "jsonl"],
        "live, JSON lines, 30 s": ["live", "--input", minute, "--seconds", 30],
        "aid, 3 s, compiling the rest": ["aid", short, "--output", folder / "a.wav"],
        "aid, 3 s": ["aid", short, "--output", folder / "b.wav"],
        "aid, ten minutes": ["aid", ten, "--output", folder / "c.wav"],
        "separate, 3 s, compiling the rest": ["separate", short, "--output", folder / "a"],
        "separate, 3 s": ["separate", short, "--output", folder / "b"],
        "separate, a minute": ["separate", minute, "--output", folder / "c"],
        "separate, ten minutes": ["separate", ten, "--output", folder / "d"],
    }
    evaluate = ["evaluate", "--data", write_data_folder(folder / "data"), "--method", "tracker", "--scenes"]
    runs |= {
        f"evaluate, {scenes} scenes": [*evaluate, scenes, "--output", folder / f"e{scenes}"] for scenes in (50, 500)
    }
    for name, arguments in runs.items():
        yield _command(folder, f"rtloc {name}", "-m", "rtloc", *arguments)


PARTS = {part.__name__: part for part in (hops, blocks, arrays, separation, start, commands)}


def main(parts: Annotated[list[str] | None, typer.Argument(help=", ".join(PARTS))] = None) -> None:
    """Within a process, everything runs on one core. Commands use what they like."""
    with tempfile.TemporaryDirectory() as folder:
        rows = [row for name in parts or PARTS for row in PARTS[name](Path(folder))]
    print(table([["interface", "time", "", "peak MB"], *rows]))
    print(", ".join(f"{name} {value}" for name, value in describe_machine().items()))


if __name__ == "__main__":
    typer.run(main)
