"""`rtloc evaluate`."""

import time
from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from rtloc.cli.options import DataOption, ModelOption, SeedOption, needed_data
from rtloc.cli.terminal import progress, say, table
from rtloc.errors import RtlocError


class Measure(StrEnum):
    localization = "localization"
    tracking = "tracking"
    endurance = "endurance"


class Split(StrEnum):
    test = "test"
    val = "val"


def _folder(text: str) -> Any:
    return typer.Option(metavar="FOLDER", help=text)


def evaluate(
    output: Annotated[Path, _folder("For the rows, the summary and the plots. The same command resumes there.")],
    data: DataOption = None,
    split: Annotated[Split, typer.Option("--set", help="Which of the data folder's sets.")] = Split.test,
    measure: Annotated[
        Measure, typer.Option(help="An answer a scene, hop by hop, or over an hour.")
    ] = Measure.localization,
    model: ModelOption = "default",
    method: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME", help="Repeatable; also oracle and tracker-without-nmf. [default: all, or tracker]"
        ),
    ] = None,
    scenes: Annotated[int | None, typer.Option(metavar="N", help="[default: 2800, 2520 or 2 streams]")] = None,
    speech: Annotated[Path | None, _folder("Sentences, in place of the data folder's.")] = None,
    maskers: Annotated[list[Path] | None, _folder("One kind of masker. Repeatable.")] = None,
    rooms: Annotated[Path | None, _folder("SOFA files of measured rooms, or one such file.")] = None,
    heads: Annotated[Path | None, _folder("SOFA files of heads, or one, to put in simulated rooms.")] = None,
    spacing: Annotated[
        float | None, typer.Option(metavar="METRES", help="Bare microphones in simulated rooms.")
    ] = None,
    ratio: Annotated[list[float] | None, typer.Option(metavar="DB", help="Repeatable. [default: -15 to 15]")] = None,
    seed: SeedOption = 0,
    workers: Annotated[int | None, typer.Option(metavar="N", help="Local processes. [default: one a core]")] = None,
    cluster: Annotated[str | None, typer.Option(metavar="ADDRESS", help="A Dask scheduler to run on instead.")] = None,
) -> None:
    """Score localizers on seeded scenes."""
    from rtloc import evaluation
    from rtloc.model import Model
    from rtloc.scenes import protocol as protocols
    from rtloc.scenes.heads import Head

    loaded = Model.load(model)
    if measure is not Measure.localization and len(method or []) > 1:
        raise RtlocError(f"--measure {measure} takes one --method at a time")
    kinds: dict[str, protocols.MaskerKind] = {f.resolve().name: protocols.sounds_in(f) for f in maskers or []}
    if len(kinds) < len(maskers or []):
        raise RtlocError("two --maskers folders have the same name, which labels their scores. Rename one")
    places = protocols.rooms_in(rooms) if rooms else {}
    places |= {"simulated": protocols.heads_in(heads)} if heads else {}
    places |= {"bare microphones": [Head.bare(spacing)]} if spacing is not None else {}
    protocol = protocols.Protocol(
        protocols.sounds_in(speech or needed_data(data) / "speech" / split),
        kinds or protocols.standard_maskers(needed_data(data), split),
        places or protocols.standard_places(needed_data(data), split),
        sorted(set(ratio or protocols.RATIOS)),
        seed,
    )
    count, start = {} if scenes is None else {"scenes": scenes}, time.monotonic()
    with progress() as report:
        common: dict[str, Any] = {"model": loaded, "workers": evaluation.Workers(workers, cluster, report), **count}
        if measure is Measure.localization:
            text = score_tables(evaluation.evaluate(protocol, output, methods=method, **common))
        elif measure is Measure.tracking:
            unheard = protocols.left_out_maskers(data) if data and not maskers else {}
            text = _measures(
                evaluation.evaluate_tracking(
                    protocol, output, method=(method or ["tracker"])[0], unheard=unheard, **common
                )
            )
        else:
            text = _measures(
                evaluation.evaluate_endurance(protocol, output, method=(method or ["tracker"])[0], **common)
            )
    print(text)
    say(f"wrote {output} in {time.monotonic() - start:.0f} s")


def _interval(row: dict[str, Any], name: str, digits: int = 1) -> str:
    return f"{row[name]:.{digits}f} ({row[name + '_low']:.{digits}f} to {row[name + '_high']:.{digits}f})"


def score_tables(summary: Sequence[dict[str, Any]]) -> str:
    """The overall scores with their intervals, then percent within 5 degrees by ratio, room and masker."""
    names = {
        "exact": "% exact",
        "within_5": "% within 5°",
        "mean_error": "mean error (°)",
        "chose_masker": "% chose masker",
    }
    overall = [row for row in summary if row["group"] == "all"]
    header = [f"{overall[0]['scenes']} scenes (95% interval)", *names.values()]
    tables = [table([header, *([row["system"], *(_interval(row, name) for name in names)] for row in overall)])]
    for group in ("ratio", "room", "masker"):
        rows = [row for row in summary if row["group"] == group]
        values = [f"{value:g}" if group == "ratio" else value for value in dict.fromkeys(row["value"] for row in rows)]
        lines = [
            [o["system"], *(f"{row['within_5']:.1f}" for row in rows if row["system"] == o["system"])] for o in overall
        ]
        tables.append(table([[f"% within 5° by {group}", *values], *lines]))
    return "\n\n".join(tables)


def _measures(summary: Sequence[dict[str, Any]]) -> str:
    rows = [
        [row["measure"], _interval(row, "value", 3 if row["value"] < 1 else 1), str(row["scenes"])] for row in summary
    ]
    return table([["measure", "value (95% interval)", "scenes"], *rows])
