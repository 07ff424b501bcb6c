"""A hop through `Localizer.process` beside the plain baseline and pyroomacoustics' SRP-PHAT, in one run.

python -m bench.speed
"""

import numpy as np
import typer
from threadpoolctl import threadpool_limits

from bench.baseline import Baseline
from bench.peers import StreamingSrp
from rtloc.benchmark.machine import describe_machine
from rtloc.benchmark.timing import Process, clip_hops, time_hops
from rtloc.cli.terminal import table
from rtloc.grid import RATE, Floats
from rtloc.localizer import Localizer


def main(hops: int = 100, rounds: int = 3) -> None:
    """Systems take turns, so that a busy moment of the machine falls on all alike. Figures are medians."""
    systems: dict[str, tuple[Process, int]] = {
        "plain baseline": (Baseline().process, RATE),
        "pyroomacoustics SRP-PHAT": (StreamingSrp().process, RATE),
    }
    for method, rate in (("tracker", RATE), ("tracker", 48_000), ("nmf", RATE), ("apab", RATE), ("unweighted", RATE)):
        systems[f"rtloc {method}, {rate / 1000:g} kHz"] = Localizer(rate, method=method).process, rate
    blocks = {rate: clip_hops(rate) for _, rate in systems.values()}

    def measure(paced: bool, turns: int) -> Floats:
        figures = [
            [time_hops(process, blocks[rate], hops, paced)["median_us"] for process, rate in systems.values()]
            for _ in range(turns)
        ]
        return np.median(figures, axis=0)

    with threadpool_limits(1):
        times = np.column_stack([measure(False, 5 * rounds), measure(True, rounds)])
    rows = [
        [name, f"{tight:.0f}", f"{times[0, 0] / tight:.1f}", f"{paced:.0f}", f"{times[0, 1] / paced:.1f}"]
        for name, (tight, paced) in zip(systems, times, strict=True)
    ]
    print(table([["microseconds a hop", "tight loop", "times faster", "paced", "times faster"], *rows]))
    print(", ".join(f"{name} {value}" for name, value in describe_machine().items()))


if __name__ == "__main__":
    typer.run(main)
