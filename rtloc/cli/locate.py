"""`rtloc locate`."""

import os
import sys
from collections import Counter
from collections.abc import Callable, Generator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TextIO

import typer

from rtloc.cli import options
from rtloc.cli.folders import for_each_recording
from rtloc.cli.options import LocateFormat
from rtloc.cli.terminal import progress, say
from rtloc.errors import ModelError, RtlocError
from rtloc.io.files import is_folder, paths_named, recordings_named
from rtloc.io.output import check_file, new_file
from rtloc.io.prefetch import cores, prefetch

if TYPE_CHECKING:
    from rtloc.io.audio import Recording
    from rtloc.localization.estimates import Estimates
    from rtloc.plots.direction import Trace

MAX_PANELS = 12
_MAX_WORKERS = 8  # with more threads, the Python code between the kernels limits the speed
_FORMAT_OF_SUFFIX = {f".{format}": format for format in LocateFormat if format not in ("text", "audacity")}
_SUFFIX_OF_ONE_RECORDING = {LocateFormat.audacity: ".txt", LocateFormat.textgrid: ".TextGrid", LocateFormat.vtt: ".vtt"}
"""These formats cannot tell recordings apart, so each recording gets a file."""


def locate(
    inputs: Annotated[
        list[str],
        typer.Argument(metavar="FILE...", help="Recordings, folders of them, or - for standard input."),
    ],
    format: Annotated[
        LocateFormat | None,
        typer.Option(
            help="A summary (text), a line for every 10 ms (csv, jsonl), or the turns as labels (the others). "
            "[default: by the suffix of --output, else text]"
        ),
    ] = None,
    output_name: Annotated[
        str | None,
        typer.Option(
            "--output", metavar="OUT", help="Write to this file, or to a new folder if each recording needs its own."
        ),
    ] = None,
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
    """Say who spoke when in recordings, and from where.

    Azimuth is in degrees: 0 is ahead, and positive is the listener's left.

    Example: rtloc locate talk.flac --format csv
    """
    chosen_channels = options.parse_microphone_channels(channels)
    files = recordings_named(inputs)
    if yaw and len(files) > 1:
        raise RtlocError(f"--yaw belongs to one recording, not to {len(files)}. Locate them one at a time")
    output = Path(output_name) if output_name and output_name != "-" else None
    format = format or _FORMAT_OF_SUFFIX.get(output.suffix.lower() if output else "", LocateFormat.text)
    has_folder = output and any(map(is_folder, [output, *paths_named(inputs)]))
    is_one_recording = len(files) == 1 and not has_folder
    suffix_of_each = None if is_one_recording else _SUFFIX_OF_ONE_RECORDING.get(format)
    if suffix_of_each and (not output or output.suffix.lower() == suffix_of_each.lower()):
        raise RtlocError(f"--format {format} holds one recording. For several, give a new folder as --output")
    every_input = [*files, *(Path(name) for name in (yaw, microphones) if name)]
    if output and not suffix_of_each:
        check_file(output, every_input, overwrite)
    if plot:
        options.check_plot(plot, every_input, overwrite)
        if output and plot.resolve() == output.resolve():
            raise RtlocError(f"--plot and --output both name {plot}. Give each a name of its own")
        if len(files) > MAX_PANELS:
            raise RtlocError(f"--plot draws at most {MAX_PANELS} files, not {len(files)}. Give fewer")
    from rtloc.dsp.channel_correction import Mend
    from rtloc.frontend.microphones import resolve_microphones
    from rtloc.io.audio import open_recording
    from rtloc.localization.localizer import locate_recording
    from rtloc.localization.methods import check_method
    from rtloc.localization.yaw import yaw_track
    from rtloc.model.model import Model

    loaded = Model.load(model)
    mend = Mend(invert, delay, gain)
    check_method(loaded, method)
    chosen = resolve_microphones(microphones, loaded)
    track = yaw_track(yaw)

    def work(path: Path) -> Generator[tuple[Recording, Estimates]]:
        with open_recording(path, chosen_channels, check_channels, microphones=chosen) as recording:
            for part in locate_recording(recording, loaded, method, mend, check_channels, track):
                yield recording, part

    run = _Run(work, format, bool(yaw), [] if plot else None)
    try:
        if output and suffix_of_each:
            for_each_recording(
                paths_named(inputs), output, suffix_of_each, lambda file, result: run.into_file([file], result)
            )
        elif output:
            run.into_file(files, output)
        else:
            run.write(files, sys.stdout)
    except typer.Exit:
        run.has_failed = True
    if plot and run.traces:
        from rtloc.plots.direction import plot_traces

        plot_traces(run.traces, plot)
    if run.has_failed:
        raise typer.Exit(1)


class _AllRefused(Exception):
    """No recording gave a result, so there is nothing to keep."""


@dataclass
class _Run:
    """Locates recordings with `work`, and writes their results. A recording that is refused does not stop the rest."""

    work: Callable[[Path], Generator[tuple[Recording, Estimates]]]
    format: LocateFormat
    with_yaw: bool
    traces: list[Trace] | None
    """For the plot, if there is one."""
    has_failed: bool = False

    def into_file(self, files: Sequence[Path], path: Path) -> None:
        """Write the results of these recordings to a new file."""
        with suppress(_AllRefused), new_file(path) as draft, draft.open("w", encoding="utf-8") as out:
            if not self.write(files, out):
                raise _AllRefused

    def write(self, files: Sequence[Path], out: TextIO) -> int:
        """Write the results of these recordings, and return how many of them gave one."""
        from rtloc.cli.locate_output import HopOutput, TurnOutput
        from rtloc.localization.schema import fields_for
        from rtloc.sinks.labels import rttm_id
        from rtloc.sinks.lines import csv_header

        if self.traces is not None:
            from rtloc.plots.direction import Trace
        header = csv_header("file", fields_for(self.with_yaw)) if self.format is LocateFormat.csv else ""
        stems = Counter(rttm_id(path.stem) for path in files)
        done = 0
        with (
            progress(log=False) as report,
            closing(prefetch(self.work, files, cores(min(len(files), _MAX_WORKERS)))) as results,
        ):
            for path, parts in zip(files, results, strict=True):
                trace = None if self.traces is None else Trace(str(path), self.with_yaw)
                start = None
                try:
                    first = next(parts)  # a file that is refused prints nothing
                    out.write(header)
                    header = ""
                    start = None if out is sys.stdout else out.tell()
                    given = out, self.format, path, first[0].channels, self.with_yaw
                    label = path.stem if stems[rttm_id(path.stem)] == 1 else os.fspath(path)
                    output = HopOutput(*given) if self.format in ("csv", "jsonl") else TurnOutput(*given, label)
                    for recording, part in chain([first], parts):
                        output.add(part)
                        if trace:
                            trace.add(part)
                        if len(part):
                            report(path.name, part.time[-1], recording.seconds or 0)
                    output.finish()
                except ModelError:
                    raise
                except RtlocError as error:
                    out.flush()
                    if start is not None:  # a file must not keep a part of a recording as if it were the whole
                        out.truncate(out.seek(start))
                    say(str(error))
                    self.has_failed = True
                else:
                    done += 1
                    if trace and self.traces is not None:
                        self.traces.append(trace)
        return done
