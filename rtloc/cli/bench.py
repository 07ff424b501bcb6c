"""`rtloc bench`."""

from contextlib import closing
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rtloc.cli import options
from rtloc.cli.options import parse_channels
from rtloc.cli.terminal import hush_libraries, say, table
from rtloc.errors import RtlocError
from rtloc.io.output import check_file, new_file

if TYPE_CHECKING:
    from rtloc.benchmark.report import Figure, Report


class Format(StrEnum):
    text = "text"
    json = "json"


def bench(
    model: options.ModelOption = "default",
    method: options.MethodOption = "tracker",
    sample_rate: Annotated[
        int | None, typer.Option(metavar="HZ", help="Sample rate of the input. [default: 16000, or the device's rate]")
    ] = None,
    block_size: Annotated[
        int | None, typer.Option(min=16, max=8192, metavar="FRAMES", help="Frames in each block. [default: 10 ms]")
    ] = None,
    hops: Annotated[
        int,
        typer.Option(
            min=10, max=360_000, metavar="N", help="Number of hops in each run. A paced run does 100 hops a second."
        ),
    ] = 500,
    streams: Annotated[
        int,
        typer.Option(min=1, max=256, metavar="N", help="Number of localizers to run at once, each on its own thread."),
    ] = 1,
    device: Annotated[
        str | None, typer.Option(metavar="NUMBER|NAME", help="Time a real stream from this input device.")
    ] = None,
    host_api: options.HostApiOption = None,
    channels: options.ChannelsOption = None,
    loopback: Annotated[
        bool,
        typer.Option("--loopback", help="Also measure the round trip, with quiet noise through a cable to --device."),
    ] = False,
    output_device: options.OutputDeviceOption = None,
    output_channels: options.ChannelsOption = None,
    compare: Annotated[
        tuple[Path, Path] | None,
        typer.Option(metavar="A.json B.json", help="Compare two saved results, and measure nothing.", readable=False),
    ] = None,
    output: Annotated[Path | None, typer.Option(metavar="FILE.json", help="Save the result in this file.")] = None,
    plot: Annotated[
        Path | None, typer.Option(metavar="PICTURE", help="Draw the distribution of compute times.")
    ] = None,
    overwrite: options.OverwriteOption = False,
    format: Annotated[Format, typer.Option(help="Print a table (text) or JSON.")] = Format.text,
) -> None:
    """Measure the localizer's latency on this machine.

    The latency is split into algorithmic delay, buffering and compute time.

    Example: rtloc bench --output laptop.json
    """
    from rtloc.benchmark.report import EDGES, Report, is_report

    if plot:
        options.check_plot(plot, compare or (), overwrite)
    if output:
        check_file(output, [], overwrite, is_report)
    if plot and output and plot.resolve() == output.resolve():
        raise RtlocError(f"--output and --plot both name {plot}. Give each its own file")
    if device is None and (loopback or host_api or channels):
        raise RtlocError("--loopback, --host-api and --channels are for a real stream. Add --device")
    if not loopback and (output_device or output_channels):
        raise RtlocError("--output-device and --output-channels are for the round trip. Add --loopback")
    if compare and (output or device or format is Format.json):
        raise RtlocError("--compare measures nothing, and prints a table. Combine it only with --plot")
    if compare:
        first, second = map(Report.read, compare)
        _compare(first, second, compare)
        pairs = zip(compare, (first, second), strict=True)
        distributions = {f"{path}: {run}": each for path, report in pairs for run, each in report.distributions.items()}
    else:
        settings: dict[str, Any] = {
            "model": model,
            "method": method,
            "sample_rate": sample_rate,
            "block_size": block_size,
            "hops": hops,
            "streams": streams,
            "device": device,
        }
        ears = parse_channels(channels) or (1, 2)
        earphones = parse_channels(output_channels, "--output-channels") or (1, 2)
        report = _measure(settings, host_api, ears, (output_device, earphones) if loopback else None)
        distributions = report.distributions
        if output:
            with new_file(output) as draft:
                draft.write_text(report.to_json() + "\n", encoding="utf-8")
        print(report.to_json() if format is Format.json else _text(report))
    if plot:
        from rtloc.plots.timing import plot_distributions

        plot_distributions(distributions, EDGES, plot)


def _measure(
    settings: dict[str, Any],
    host_api: str | None,
    ears: tuple[int, int],
    cable: tuple[str | None, tuple[int, int]] | None,
) -> Report:
    """Run the measurements. `cable` is the output device and its channels for the round trip, if there is one."""
    from rtloc.benchmark import harness, loopback
    from rtloc.benchmark.machine import describe_machine
    from rtloc.benchmark.report import Report
    from rtloc.grid import RATE
    from rtloc.live.aid.duplex import DuplexSource, choose_output
    from rtloc.live.devices import choose_device, list_devices
    from rtloc.live.sources import DeviceSource
    from rtloc.localization.localizer import Localizer

    report = Report(describe_machine(), settings)
    source = None
    if settings["device"] is not None:
        hush_libraries()
        found = choose_device(settings["device"], list_devices(host_api))
        source = DeviceSource(found, ears, settings["sample_rate"], settings["block_size"])
        settings |= {
            "device": f"{found.name} ({found.host_api})",
            "sample_rate": source.sample_rate,
            "block_size": source.block_size,
        }
    rate = settings["sample_rate"] = RATE if settings["sample_rate"] is None else settings["sample_rate"]
    first = Localizer(rate, settings["model"], settings["method"])
    settings["model_digest"] = first.model.identity
    if cable:
        devices = found, choose_output(cable[0], found, named=True)
        with closing(DuplexSource(devices, ears, cable[1], rate, settings["block_size"])) as duplex:
            loopback.round_trip(report, duplex)
    localizers = [first, *(Localizer(rate, first.model, first.method) for _ in range(settings["streams"] - 1))]
    try:
        harness.measure(report, localizers, settings["block_size"], settings["hops"], source)
    finally:
        if source:
            source.close()
    return report


def _cell(figure: Figure | None) -> str:
    return "" if figure is None else f"{figure.value:.{2 if figure.unit == 'ms' else 0}f} {figure.unit}"


def _text(report: Report) -> str:
    figures = [[name, _cell(figure), figure.basis] for name, figure in report.figures.items()]
    about = [[name, str(value)] for name, value in (report.settings | report.machine).items() if value is not None]
    return f"{table([['figure', 'value', 'basis'], *figures])}\n\n{table(about)}"


def _compare(first: Report, second: Report, paths: tuple[Path, Path]) -> None:
    from rtloc.benchmark.report import differences

    rows = []
    for name, either in (first.figures | second.figures).items():
        a, b = first.figures.get(name), second.figures.get(name)
        rows.append(
            [name, _cell(a), _cell(b), f"{b.value / a.value:.2f}" if a and b and a.value else "", str(either.basis)]
        )
    print(table([["figure", *map(str, paths), "ratio", "basis"], *rows]))
    settings = differences(first.settings, second.settings)
    for title, found in (("SETTINGS THAT DIFFER", settings), ("machine", differences(first.machine, second.machine))):
        if found:
            print("\n" + table([[title, *map(str, paths)], *([name, *map(str, pair)] for name, pair in found.items())]))
    if settings:
        say(f"the runs differ in {', '.join(settings)}, so the ratios compare more than the machines")
