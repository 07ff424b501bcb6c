"""`rtloc aid`."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

import typer

from rtloc.cli import options
from rtloc.cli.options import Format, parse_channels
from rtloc.cli.terminal import hush_libraries, progress, say
from rtloc.errors import RtlocError
from rtloc.io.output import check_file

_DEFAULTS = {"strength": 1, "hold_azimuth": None, "audiogram": None, "ceiling_dbfs": -12, "ceiling_spl": None}


def aid(
    file: Annotated[
        Path | None, typer.Argument(metavar="[IN]", help="A recording, or a --record folder to repeat.", readable=False)
    ] = None,
    output: Annotated[Path | None, typer.Option(metavar="OUT", help="Where IN's result goes (.wav, .flac).")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Let --output replace a file.")] = False,
    strength: Annotated[float, typer.Option(metavar="X", help="From 0, a delayed pass-through, to 1.")] = 1,
    hold: Annotated[float | None, typer.Option(metavar="DEGREES", help="Listen there. [default: follow]")] = None,
    audiogram: Annotated[
        str | None,
        typer.Option(metavar="LEFT[/RIGHT]", help="dB HL at 250,500,1000,2000,4000,6000 Hz, for NAL-R gain."),
    ] = None,
    ceiling: Annotated[float, typer.Option(metavar="DBFS", help="No sample is ever above it.")] = -12,
    ceiling_spl: Annotated[float | None, typer.Option(metavar="DB", help="The ceiling in dB SPL instead.")] = None,
    full_scale_spl: Annotated[
        float | None, typer.Option(metavar="DB", help="The earphones' level at full scale.")
    ] = None,
    channels: options.ChannelsOption = None,
    device: options.DeviceOption = None,
    output_device: options.OutputDeviceOption = None,
    output_channels: options.ChannelsOption = None,
    host_api: options.HostApiOption = None,
    sample_rate: options.RateOption = None,
    block_size: Annotated[int | None, typer.Option(metavar="FRAMES", help="[default: 64 at 48 kHz]")] = None,
    osc_in: Annotated[str | None, typer.Option(metavar="[HOST:]PORT", help="Take controls by OSC there.")] = None,
    record: Annotated[Path | None, typer.Option(metavar="FOLDER", help="Keep a live session, to repeat it.")] = None,
    format: options.LiveFormatOption = None,
    seconds: options.SecondsOption = None,
    model: options.ModelOption = "default",
    check_channels: options.CheckChannelsOption = True,
) -> None:
    """Make talkers clearer, within 5 ms: in a file, or live from microphones to closed earphones.

    This is a research prototype, not a medical device. It has no feedback cancellation.
    """
    settings: dict[str, Any] = {"strength": strength, "hold_azimuth": hold, "audiogram": _thresholds(audiogram)}
    settings |= {"ceiling_dbfs": ceiling, "ceiling_spl": ceiling_spl, "full_scale_spl": full_scale_spl}
    settings |= {"model": model, "check_channels": check_channels}
    live: dict[str, Any] = {"device": device, "output_device": output_device, "host_api": host_api, "record": record}
    live |= {"output_channels": parse_channels(output_channels), "sample_rate": sample_rate, "block_size": block_size}
    if (file is None) != (output is None):
        raise RtlocError("a file needs both names: rtloc aid IN --output OUT. For live sound, give neither")
    hush_libraries()
    if file is None or output is None:
        _live(settings | live | {"channels": parse_channels(channels)}, osc_in, format, seconds)
        return
    for name, value in (live | {"osc_in": osc_in, "format": format, "seconds": seconds}).items():
        if value is not None:
            raise RtlocError(f"--{name.replace('_', '-')} is for live sound. Leave it out with a file")
    aid_file(file, output, overwrite, parse_channels(channels), settings)


def _thresholds(text: str | None) -> list[Any] | None:
    if text is None:
        return None
    try:
        ears = [[float(level) for level in ear.split(",")] for ear in text.split("/")]
    except ValueError:
        ears = []
    if len(ears) not in (1, 2) or any(len(ear) != 6 for ear in ears):
        raise RtlocError(
            f"--audiogram {text} is not six thresholds, or six for each ear. For example: 20,25,30,40,50,55"
        )
    return [ears[0], ears[-1]]


def aid_file(file: Path, output: Path, overwrite: bool, ears: tuple[int, int] | None, settings: dict[str, Any]) -> None:
    """Run a recording, or a kept session with its controls, through the aid."""
    from rtloc.aid.hearing_aid import HearingAid
    from rtloc.dsp.resample import hop_end
    from rtloc.grid import HOPS_PER_SECOND
    from rtloc.io.audio import open_recording
    from rtloc.io.writing import check_audio_name, new_audio

    changes: Sequence[tuple[float, dict[str, Any]]] = []
    if file.is_dir():
        from rtloc.live.session import OUTPUT, read_session

        if any(settings[name] != value for name, value in _DEFAULTS.items()):
            raise RtlocError(f"{file} has its own controls and ceiling. To use others, name the input.wav in it")
        check_file(output, [file / OUTPUT])
        file, settings["ceiling_dbfs"], settings["check_channels"], changes = read_session(file)
    check_file(output, [file])
    check_audio_name(output)
    if output.exists() and not overwrite:
        raise RtlocError(f"{output} already exists. Choose another name, or add --overwrite")
    with progress() as report, open_recording(file, ears, settings["check_channels"]) as recording:
        rate, done = recording.sample_rate, 0
        hearing_aid = HearingAid(rate, **settings)
        # A hop takes the controls that it finds as its last frame comes.
        due = [(max(hop_end(round(time * HOPS_PER_SECOND), rate) - 1, 0), each) for time, each in reversed(changes)]
        with new_audio(output, rate, (recording.seconds or math.inf) * rate) as write:
            for block in recording.blocks(1.6):
                while due and due[-1][0] < done + len(block):
                    frame, controls = due.pop()
                    before, block = block[: max(frame - done, 0)], block[max(frame - done, 0) :]
                    write(hearing_aid.process(before))
                    hearing_aid.set(**controls)
                    done += len(before)
                write(hearing_aid.process(block))
                done += len(block)
                report(file.name, done / rate, recording.seconds or 0)


def _live(settings: dict[str, Any], osc_in: str | None, format: Format | None, seconds: float | None) -> None:
    from rtloc.cli.following import follow
    from rtloc.live import remote
    from rtloc.live.view import View
    from rtloc.live.wearer import wear

    with ExitStack() as stack:
        obey = stack.enter_context(remote.osc_server(osc_in)) if osc_in is not None else None
        wearer, view = stack.enter_context(wear(**settings)), View()
        if obey:
            obey(wearer)
        keyboard = remote.Keyboard(wearer, lambda: (view.snapshot() or {}).get("azimuth"), wearer.stop)
        say("a research prototype, not a medical device. Use closed earphones: loudspeakers will howl")
        if stack.enter_context(keyboard.listening()):
            say(remote.KEYS)
        follow(wearer, view, format, {}, seconds, keep_going=True)
    if wearer.late or wearer.source.overflows:
        say(
            f"in {wearer.health.seconds:.1f} s, filters were late on {wearer.late} hops, "
            f"and the driver reported {wearer.source.overflows} xruns"
        )
