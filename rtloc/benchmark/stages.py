"""Each stage's share of a hop, timed in place so that the stages compete for the caches as they really do."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from itertools import cycle, islice
from typing import Any
from unittest import mock

import numpy as np

from rtloc.frontend import analysis
from rtloc.grid import Floats
from rtloc.localization.localizer import Localizer
from rtloc.localization.tracker import features, tracker_network, tracking
from rtloc.localization.weighted import apab, weighting
from rtloc.model.onnx_session import BoundGraph

_STAGES = [
    (analysis, "analyse", "filters, cues and NMF"),
    (BoundGraph, "run", "per-band network"),
    (features, "describe", "tracker's features"),
    (tracker_network, "run", "tracker's network"),
    (tracking, "decide", "tracks and confidence"),
    (apab, "gains", "band weights"),
    (weighting, "online_shares", "band weights"),
    (weighting, "combine", "combination"),
]


def stage_shares(localizer: Localizer, blocks: Sequence[Floats], hops: int) -> dict[str, float]:
    """Percent of a hop by stage. While this runs the stages are wrapped in timers, for every thread of the process."""
    spent: dict[str, list[float]] = defaultdict(list)

    def timed(function: Callable[..., Any], stage: str) -> Callable[..., Any]:
        def wrapper(*arguments: Any) -> Any:
            start = time.perf_counter()
            result = function(*arguments)
            end = time.perf_counter()
            spent[stage].append(end - start)
            spent["timers"].append(time.perf_counter() - end)
            return result

        return wrapper

    with ExitStack() as stack:
        for owner, name, stage in _STAGES:
            stack.enter_context(mock.patch.object(owner, name, timed(getattr(owner, name), stage)))
        process = timed(localizer.process, "all")
        for block in islice(cycle(blocks), hops):
            process(block)
    medians = {stage: float(np.median(times)) for stage, times in spent.items()}
    timers, whole = medians.pop("timers"), medians.pop("all")
    medians["Python between the stages"] = max(whole - sum(medians.values()) - timers * len(medians), 0)
    return {stage: round(100 * seconds / sum(medians.values()), 1) for stage, seconds in medians.items()}
