"""`rtloc bench`."""

import json
from enum import StrEnum
from typing import Annotated, Any

import typer

from rtloc.cli.options import MethodOption, ModelOption
from rtloc.cli.terminal import table


class Format(StrEnum):
    text = "text"
    json = "json"


def bench(
    model: ModelOption = "default",
    method: MethodOption = "tracker",
    sample_rate: Annotated[int, typer.Option(metavar="HZ", help="Of the input.")] = 16000,
    hops: Annotated[
        int, typer.Option(min=10, max=1_000_000, metavar="N", help="In each run; paced, 100 a second.")
    ] = 500,
    format: Annotated[Format, typer.Option(help="A table, or JSON.")] = Format.text,
) -> None:
    """Time a hop on this machine: in a tight loop, and paced at 10 ms as in live use."""
    from rtloc.benchmark.machine import describe_machine
    from rtloc.benchmark.stages import stage_shares
    from rtloc.benchmark.timing import clip_hops, time_hops
    from rtloc.localizer import Localizer

    localizer = Localizer(sample_rate, model, method)
    blocks = clip_hops(sample_rate)
    result: dict[str, Any] = {
        "machine": describe_machine(),
        "settings": {"model": model, "method": method, "sample_rate": sample_rate},
        "latency_ms": round(1000 * localizer.latency, 2),
    }
    for run in ("tight", "paced"):
        localizer.reset()
        result[run] = time_hops(localizer.process, blocks, hops, paced=run == "paced")
    localizer.reset()
    result["stage_percent"] = stage_shares(localizer, blocks, hops)
    print(json.dumps(result, indent=2) if format is Format.json else _text(result))


def _text(result: dict[str, Any]) -> str:
    runs = [
        [
            name,
            *(f"{run[f'{figure}_us']:.0f}" for figure in ("median", "p99", "max")),
            f"{run['missed']} of {run['hops']}",
        ]
        for name, run in (("tight loop", result["tight"]), ("paced at 10 ms", result["paced"]))
    ]
    stages = [[stage, f"{share:.0f}%"] for stage, share in result["stage_percent"].items()]
    about = result["settings"] | {"latency": f"{result['latency_ms']} ms plus compute"} | result["machine"]
    return "\n\n".join(
        [
            table([["microseconds a hop", "median", "p99", "maximum", "missed deadlines"], *runs]),
            table([["stage", "share"], *stages]),
            table([[name, str(value)] for name, value in about.items()]),
        ]
    )
