"""`rtloc locate`."""

import sys
from collections.abc import Iterable, Iterator
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rtloc.cli.options import MethodOption, ModelOption, PlotOption, check_plot, parse_channels
from rtloc.cli.terminal import progress, say
from rtloc.errors import RtlocError
from rtloc.io.text import printable

if TYPE_CHECKING:
    from rtloc.estimates import Estimates
    from rtloc.plots.direction import Trace
    from rtloc.summary import Stretch

MAX_PANELS = 12
_BLOCK_SECONDS = 1.6
_TROUBLES = {
    "identical": "the channels are identical for {:.1f} s, which give no direction",
    "silent": "one channel is silent for {:.1f} s, which give no direction",
    "mismatch": "for {:.1f} s the cues do not fit the model's head, so the angles may be far off. "
    "Fit a model to these microphones with: rtloc calibrate",
}
_WORTH_SAYING = 20  # hops


class Format(StrEnum):
    text = "text"
    csv = "csv"
    jsonl = "jsonl"


def locate(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Two-ear recordings.", readable=False)],
    format: Annotated[Format, typer.Option(help="A summary, or a line every 10 ms.")] = Format.text,
    channels: Annotated[str | None, typer.Option(metavar="L,R", help="The left and right ear, counted from 1.")] = None,
    model: ModelOption = "default",
    method: MethodOption = "tracker",
    plot: PlotOption = None,
    check_channels: Annotated[bool, typer.Option(help="Refuse identical channels, or a silent one.")] = True,
) -> None:
    """Say where the talker is in recordings.

    Azimuth is in degrees: 0 is ahead, and positive is the listener's left.
    """
    ears = parse_channels(channels)
    if plot:
        check_plot(plot, files)
        if len(files) > MAX_PANELS:
            raise RtlocError(f"--plot draws at most {MAX_PANELS} files, not {len(files)}. Give fewer")
        from rtloc.plots.direction import Trace, plot_traces
    from rtloc import rows
    from rtloc.combiners.methods import OFFLINE, check_method
    from rtloc.io.audio import open_recording
    from rtloc.localizer import OFFLINE_SECONDS, locate_blocks
    from rtloc.model import Model

    loaded = Model.load(model)
    check_method(loaded, method)
    header, traces, failed = rows.CSV_HEADER if format is Format.csv else "", [], False

    with progress(log=False) as report:

        def watched(
            parts: Iterable["Estimates"], name: str, seconds: float, trace: "Trace | None"
        ) -> Iterator["Estimates"]:
            for part in parts:
                if trace:
                    trace.add(part)
                if len(part):
                    report(name, part.time[-1], seconds)
                yield part

        for path in files:
            trace = Trace(str(path)) if plot else None
            try:
                with open_recording(path, ears, check_channels) as recording:
                    blocks = recording.blocks(OFFLINE_SECONDS if method in OFFLINE else _BLOCK_SECONDS)
                    parts = locate_blocks(blocks, recording.sample_rate, loaded, method, check_channels)
                    sys.stdout.write(header)
                    header = ""
                    _show(watched(parts, path.name, recording.seconds or 0, trace), path, format)
            except RtlocError as error:
                sys.stdout.flush()
                say(str(error))
                failed = True
            else:
                traces += [trace] if trace else []
    if plot and traces:
        plot_traces(traces, plot)
    if failed:
        sys.stdout.flush()
        raise typer.Exit(1)


def _show(parts: Iterable["Estimates"], path: Path, format: Format) -> None:
    from rtloc import rows
    from rtloc.grid import HOPS_PER_SECOND
    from rtloc.summary import Summary

    summary = Summary()
    if format is Format.text:
        print(printable(path))
    for part in parts:
        stretches = list(summary.add(part))
        if format is Format.text:
            sys.stdout.writelines(map(_stretch_line, stretches))
        else:
            sys.stdout.write((rows.csv_lines if format is Format.csv else rows.json_lines)(part, str(path)))
    if format is Format.text:
        sys.stdout.writelines(map(_stretch_line, summary.finish()))
        seconds, share = summary.hops / HOPS_PER_SECOND, summary.active_hops / max(summary.hops, 1)
        if summary.active_hops:
            print(f"  overall {direction(summary.overall_azimuth)}; talking {share:.0%} of {seconds:.1f} s")
        else:
            print(f"  no talker in {seconds:.1f} s")
    sys.stdout.flush()
    for condition, trouble in _TROUBLES.items():
        if summary.conditions[condition] >= _WORTH_SAYING:
            say(f"{path}: {trouble.format(summary.conditions[condition] / HOPS_PER_SECOND)}")


def direction(azimuth: float) -> str:
    """An azimuth in figures and in a word."""
    side = "ahead" if abs(azimuth) < 2.5 else "left" if azimuth > 0 else "right"
    return f"{azimuth:+z.0f}° ({side})"


def _stretch_line(stretch: "Stretch") -> str:
    start, end = (
        f"{tenths // 600}:{tenths % 600 / 10:04.1f}" for tenths in (round(10 * stretch.start), round(10 * stretch.end))
    )
    return f"  {start:>7} to {end:>7}  {direction(stretch.azimuth):>13}  confidence {stretch.confidence:.2f}\n"
