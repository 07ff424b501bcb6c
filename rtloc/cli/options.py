"""Options that several commands share."""

from collections.abc import Iterable
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from rtloc.errors import RtlocError
from rtloc.extras import require
from rtloc.io.output import check_file


class Format(StrEnum):
    text = "text"
    csv = "csv"
    jsonl = "jsonl"


class LocateFormat(StrEnum):
    text = "text"
    csv = "csv"
    jsonl = "jsonl"
    rttm = "rttm"
    audacity = "audacity"
    textgrid = "textgrid"
    vtt = "vtt"


ChannelsOption = Annotated[
    str | None, typer.Option(metavar="L,R", help="Channel numbers of the left and right ear, counted from 1.")
]
MicrophoneChannelsOption = Annotated[
    str | None,
    typer.Option(
        "--channels", metavar="N,N...", help="Channel numbers of the left and right ear, or of the microphones, from 1."
    ),
]
MicrophonesOption = Annotated[
    str | None,
    typer.Option(
        metavar="SPACING|NAME|FILE",
        help="Metres between two bare microphones, a device such as respeaker-usb, or a CSV file "
        "of x, y and z in metres. [default: two ears]",
    ),
]
YawOption = Annotated[
    Path | None, typer.Option(metavar="FILE", help="CSV file of the head's heading, with the columns time and yaw.")
]
CheckChannelsOption = Annotated[
    bool, typer.Option(help="Give no direction for channels that are identical, silent, inverted or unrelated.")
]
OverwriteOption = Annotated[bool, typer.Option("--overwrite", help="Let an output replace a file that exists.")]
InvertOption = Annotated[bool, typer.Option("--invert", help="Flip the right channel's polarity.")]
DelayOption = Annotated[
    float, typer.Option(metavar="MS", help="Delay the right channel. A negative value delays the left channel.")
]
GainOption = Annotated[
    float, typer.Option(metavar="DB", help="Raise the right channel's level. A negative value lowers it.")
]
DeviceOption = Annotated[
    str | None,
    typer.Option(
        metavar="NUMBER|NAME", help="The input device, as `rtloc devices` lists it. Part of its name is enough."
    ),
]
OutputDeviceOption = Annotated[
    str | None,
    typer.Option(metavar="NUMBER|NAME", help="The output device. [default: --device, or else the system's output]"),
]
RateOption = Annotated[
    int | None, typer.Option(metavar="HZ", help="Sample rate of the stream. [default: the device's own rate]")
]
LiveFormatOption = Annotated[
    Format | None, typer.Option(help="Format of the output. [default: text in a terminal, else jsonl]")
]
WebOption = Annotated[bool, typer.Option("--web", help="Also serve a web page, to this machine only.")]
PortOption = Annotated[
    int, typer.Option(min=0, max=65535, metavar="N", help="Port of the web page. Use 0 for any free port.")
]
DEFAULT_PORT = 8765
OscOption = Annotated[
    str | None, typer.Option(metavar="[HOST:]PORT", help="Also send the estimates by OSC to this address.")
]
OscTableOption = Annotated[
    str | None,
    typer.Option(
        metavar="FIRST,STEP,COUNT", help="A beamformer's table of directions. /rtloc/index is an index into it."
    ),
]
LslOption = Annotated[str | None, typer.Option(metavar="NAME", help="Also offer an LSL stream, to the whole network.")]
SecondsOption = Annotated[float | None, typer.Option(min=0, metavar="S", help="Stop after this many seconds.")]
HostApiOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="Use only this host API, such as jack. Part of its name is enough.")
]
ModelOption = Annotated[str, typer.Option(metavar="NAME|FOLDER", help="A shipped model's name, or a model folder.")]
MethodOption = Annotated[
    str,
    typer.Option(
        metavar="NAME", help="Localization method: tracker, nmf, apab, unweighted or, for files, nmf-offline."
    ),
]
PlotOption = Annotated[
    Path | None, typer.Option(metavar="PICTURE", help="Draw direction over time (.png, .svg, .pdf).")
]
SeedOption = Annotated[int, typer.Option(min=0, max=2**31 - 1, metavar="N", help="Seed for all random choices.")]
DataOption = Annotated[
    Path | None,
    typer.Option(envvar="RTLOC_DATA", metavar="FOLDER", help="The data folder, with speech, maskers, heads and rooms."),
]


def parse_channels(text: str | None, option: str = "--channels") -> tuple[int, int] | None:
    """Parse "L,R" into the left and right channel number. An error names the `option` that gave the text."""
    if text is None:
        return None
    try:
        left, right = map(int, text.split(","))
    except ValueError:
        raise RtlocError(f"{option} {text} is not two numbers. Give the left and right ear, for example 1,2") from None
    return left, right


def parse_microphone_channels(text: str | None) -> tuple[int, ...] | None:
    """Parse the channel numbers of two ears, or of any number of microphones."""
    try:
        return None if text is None else tuple(map(int, text.split(",")))
    except ValueError:
        raise RtlocError(
            f"--channels {text} is not a list of numbers. Give one for each microphone, as in 1,2"
        ) from None


def needed_data(data: Path | None) -> Path:
    """Return the data folder, or raise an error if none was given."""
    if data is None:
        raise RtlocError("no data folder. Give --data FOLDER or set RTLOC_DATA; docs/data.md gives its layout")
    return data


def check_plot(path: Path, inputs: Iterable[Path], overwrite: bool, in_new_folder: bool = False) -> None:
    """Refuse, before any work, a picture that could not be drawn.

    `in_new_folder` says that the picture goes in a folder that the command has yet to make.
    """
    require("plot")
    from rtloc.plots.figure import check_format, is_own_picture

    if not in_new_folder:
        check_file(path, inputs, overwrite, is_own_picture)
    check_format(path)
