"""Each stage's share of a hop, timed in place so that the stages compete for the caches as they really do."""

import time
from collections import defaultdict
from collections.abc import Sequence
from itertools import cycle, islice
from typing import Any

import numpy as np

from rtloc.grid import Floats
from rtloc.localization.localizer import Engine, Localizer
from rtloc.timing import Stage


def stage_shares(localizer: Localizer, blocks: Sequence[Floats], hops: int) -> dict[str, float]:
    """Measure each stage's percentage of a hop, in an engine like that of `localizer`."""
    spent: dict[str, list[float]] = defaultdict(list)

    def timed(stage: str, function: Stage) -> Stage:
        def wrapper(*arguments: Any) -> Any:
            start = time.perf_counter()
            result = function(*arguments)
            end = time.perf_counter()
            spent[stage].append(end - start)
            spent["timers"].append(time.perf_counter() - end)
            return result

        return wrapper

    process = timed("all", Engine(localizer.sample_rate, localizer.model, localizer.method, True, timed).process)
    for block in islice(cycle(blocks), hops):
        process(block)
    medians = {stage: float(np.median(times)) for stage, times in spent.items()}
    timer_overhead = medians.pop("timers")
    whole = medians.pop("all")
    medians["Python between the stages"] = max(whole - sum(medians.values()) - timer_overhead * len(medians), 0)
    return {stage: round(100 * seconds / sum(medians.values()), 1) for stage, seconds in medians.items()}
