"""`rtloc locate`."""

import json
import sys
from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from functools import partial
from itertools import chain, repeat
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rtloc.cli import options
from rtloc.cli.options import Format
from rtloc.cli.terminal import progress, say
from rtloc.errors import ModelError, RtlocError
from rtloc.io.files import name_of, recordings_named
from rtloc.io.prefetch import cores, prefetch
from rtloc.io.text import printable, spreadsheet_text

if TYPE_CHECKING:
    from rtloc.io.audio import Recording
    from rtloc.localization.estimates import Estimates
    from rtloc.plots.direction import Trace

MAX_PANELS = 12
_MAX_WORKERS = 8  # with more threads, the Python code between the kernels limits the speed


def locate(
    inputs: Annotated[
        list[str],
        typer.Argument(metavar="FILE...", help="Recordings, folders of them, or - for standard input."),
    ],
    format: Annotated[
        Format, typer.Option(help="Print a summary (text), or a line for every 10 ms (csv, jsonl).")
    ] = Format.text,
    microphones: options.MicrophonesOption = None,
    yaw: options.YawOption = None,
    channels: options.MicrophoneChannelsOption = None,
    model: options.ModelOption = "default",
    method: options.MethodOption = "tracker",
    plot: options.PlotOption = None,
    overwrite: options.OverwriteOption = False,
    invert: options.InvertOption = False,
    delay: options.DelayOption = 0,
    gain: options.GainOption = 0,
    check_channels: options.CheckChannelsOption = True,
) -> None:
    """Say where the talker is in recordings.

    Azimuth is in degrees: 0 is ahead, and positive is the listener's left.

    Example: rtloc locate talk.flac --format csv
    """
    chosen_channels = options.parse_microphone_channels(channels)
    files = recordings_named(inputs)
    if yaw and len(files) > 1:
        raise RtlocError(f"--yaw belongs to one recording, not to {len(files)}. Locate them one at a time")
    if plot:
        options.check_plot(plot, files, overwrite)
        if len(files) > MAX_PANELS:
            raise RtlocError(f"--plot draws at most {MAX_PANELS} files, not {len(files)}. Give fewer")
        from rtloc.plots.direction import Trace, plot_traces
    from rtloc.dsp.channel_correction import Mend
    from rtloc.frontend.microphones import resolve_microphones
    from rtloc.io.audio import open_recording
    from rtloc.localization.localizer import locate_recording
    from rtloc.localization.methods import check_method
    from rtloc.localization.schema import fields_for
    from rtloc.localization.yaw import yaw_track
    from rtloc.model.model import Model
    from rtloc.sinks.lines import csv_header

    loaded = Model.load(model)
    mend = Mend(invert, delay, gain)
    check_method(loaded, method)
    chosen = resolve_microphones(microphones, loaded)
    track = yaw_track(yaw)
    header = csv_header("file", fields_for(bool(yaw))) if format is Format.csv else ""
    traces = []
    failed = False

    def work(path: Path) -> Generator[tuple[Recording, Estimates]]:
        with open_recording(path, chosen_channels, check_channels, microphones=chosen) as recording:
            for part in locate_recording(recording, loaded, method, mend, check_channels, track):
                yield recording, part

    with (
        progress(log=False) as report,
        closing(prefetch(work, files, cores(min(len(files), _MAX_WORKERS)))) as results,
    ):
        for path, parts in zip(files, results, strict=True):
            trace = Trace(str(path)) if plot else None
            try:
                first = next(parts)  # a file that is refused prints nothing
                sys.stdout.write(header)
                header = ""
                _show(
                    chain([first], parts), path, first[0].channels, bool(yaw), format, trace, partial(report, path.name)
                )
            except ModelError:
                raise
            except RtlocError as error:
                sys.stdout.flush()
                say(str(error))
                failed = True
            else:
                traces += [trace] if trace else []
    if plot and traces:
        plot_traces(traces, plot)
    if failed:
        raise typer.Exit(1)


def _show(
    parts: Iterable[tuple[Recording, Estimates]],
    path: Path,
    channels: tuple[int, ...],
    with_yaw: bool,
    format: Format,
    trace: Trace | None,
    report: Callable[[float, float], None],
) -> None:
    from rtloc.grid import HOPS_PER_SECOND
    from rtloc.localization.schema import fields_for
    from rtloc.localization.summary import Summary, direction
    from rtloc.sinks import lines

    summary = Summary(channels)
    fields = fields_for(with_yaw)
    csv_name = spreadsheet_text(str(path)).replace('"', '""')
    if format is Format.text:
        print(printable(path) + ", by bearing in the room" * with_yaw)
    for recording, part in parts:
        stretches = list(summary.add(part))
        if format is Format.text:
            sys.stdout.writelines(f"  {stretch}\n" for stretch in stretches)
        elif format is Format.csv:
            sys.stdout.write(lines.csv_lines(part, repeat(f'"{csv_name}"'), fields))
        else:
            sys.stdout.write(lines.json_lines(part, "file", repeat(json.dumps(str(path))), fields))
        if trace:
            trace.add(part)
        report(summary.hops / HOPS_PER_SECOND, recording.seconds or 0)
    if format is Format.text:
        sys.stdout.writelines(f"  {stretch}\n" for stretch in summary.finish())
        seconds = summary.hops / HOPS_PER_SECOND
        share = summary.active_hops / max(summary.hops, 1)
        if summary.conditions.miswiring:
            print(f"  no direction in {seconds:.1f} s, since the wiring is faulty")
        elif summary.active_hops:
            print(f"  overall {direction(summary.overall_bearing)}; talking {share:.0%} of {seconds:.1f} s")
        else:
            print(f"  no talker in {seconds:.1f} s")
    sys.stdout.flush()
    summary.conditions.warn(name_of(path))
