"""`rtloc aid`."""

from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rtloc.cli import options
from rtloc.cli.folders import for_each_recording
from rtloc.cli.options import Format, parse_channels
from rtloc.cli.terminal import hush_libraries, progress, say
from rtloc.errors import RtlocError
from rtloc.io.files import input_path, is_folder
from rtloc.io.output import check_file

if TYPE_CHECKING:
    from rtloc.dsp.channel_correction import Mend


def aid(
    file: Annotated[
        str | None,
        typer.Argument(
            metavar="[IN]", help="A recording, - for standard input, a folder of them, or a session to repeat."
        ),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option(
            metavar="OUT", help="The .wav or .flac file to write, or a folder if IN is a folder of recordings."
        ),
    ] = None,
    overwrite: options.OverwriteOption = False,
    strength: Annotated[
        float | None,
        typer.Option(metavar="X", help="Strength of the enhancement, from 0 (none) to 1 (full). [default: 1]"),
    ] = None,
    hold: Annotated[
        float | None,
        typer.Option(metavar="DEGREES", help="Keep listening in this direction. [default: follow the talker]"),
    ] = None,
    audiogram: Annotated[
        str | None,
        typer.Option(
            metavar="LEFT[/RIGHT]",
            help="Hearing thresholds in dB HL at 250,500,1000,2000,4000,6000 Hz, for NAL-R gain.",
        ),
    ] = None,
    ceiling: Annotated[
        float | None, typer.Option(metavar="DBFS", help="Limit the output's peaks to this level. [default: -12]")
    ] = None,
    ceiling_spl: Annotated[
        float | None,
        typer.Option(
            metavar="DB", help="A ceiling in dB SPL, which needs --full-scale-spl. Of two ceilings, the lower applies."
        ),
    ] = None,
    full_scale_spl: Annotated[
        float | None, typer.Option(metavar="DB", help="The earphones' level for a full-scale sine, in dB SPL.")
    ] = None,
    channels: options.ChannelsOption = None,
    device: options.DeviceOption = None,
    output_device: options.OutputDeviceOption = None,
    output_channels: options.ChannelsOption = None,
    host_api: options.HostApiOption = None,
    sample_rate: options.RateOption = None,
    block_size: Annotated[
        int | None, typer.Option(metavar="FRAMES", help="Frames in each audio block. [default: 64 at 48 kHz]")
    ] = None,
    osc_in: Annotated[
        str | None, typer.Option(metavar="[HOST:]PORT", help="Receive controls by OSC at this address.")
    ] = None,
    record: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Record the live session, so that it can be repeated.")
    ] = None,
    format: options.LiveFormatOption = None,
    seconds: options.SecondsOption = None,
    model: Annotated[
        str | None,
        typer.Option(
            metavar="NAME|FOLDER",
            help="A shipped model's name, or a model folder. [default: a session's model, else default]",
        ),
    ] = None,
    invert: options.InvertOption = False,
    delay: options.DelayOption = 0,
    gain: options.GainOption = 0,
    check_channels: options.CheckChannelsOption = True,
) -> None:
    """Make talkers clearer, as a hearing aid does.

    It works on a file, or live from microphones to closed earphones. It adds less than 5 ms of delay.
    This is a research prototype, not a medical device. It has no feedback cancellation.

    Example: rtloc aid noisy.wav --output clear.wav
    """
    from rtloc.dsp.channel_correction import Mend

    mend = Mend(invert, delay, gain)
    settings: dict[str, Any] = {"strength": strength, "hold_azimuth": hold, "audiogram": _thresholds(audiogram)}
    settings |= {"ceiling_dbfs": ceiling, "ceiling_spl": ceiling_spl, "full_scale_spl": full_scale_spl}
    settings |= {"model": model, "check_channels": check_channels}
    settings = {name: value for name, value in settings.items() if value is not None}
    live: dict[str, Any] = {"device": device, "output_device": output_device, "host_api": host_api, "record": record}
    live |= {"output_channels": parse_channels(output_channels, "--output-channels")}
    live |= {"sample_rate": sample_rate, "block_size": block_size}
    if (file is None) != (output is None):
        raise RtlocError("a file needs both names: rtloc aid IN --output OUT. For live sound, give neither")
    if file is None or output is None:
        hush_libraries()
        _live(settings | live | {"channels": parse_channels(channels), "mend": mend}, osc_in, format, seconds)
        return
    for name, value in (live | {"osc_in": osc_in, "format": format, "seconds": seconds}).items():
        if value is not None:
            raise RtlocError(f"--{name.replace('_', '-')} is for live sound. Leave it out with a file")
    _aid_files(file, output, overwrite, parse_channels(channels), mend, settings)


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


def _aid_files(
    source: str, output: Path, overwrite: bool, ears: tuple[int, int] | None, mend: Mend, settings: dict[str, Any]
) -> None:
    """Run a recording, each recording of a folder, or a recorded session with its controls, through the aid."""
    from rtloc.aid import session
    from rtloc.aid.hearing_aid import HearingAid
    from rtloc.aid.recordings import aid_recording
    from rtloc.aid.replay import replay_session
    from rtloc.dsp.channel_correction import Mend
    from rtloc.io.audio import open_recording
    from rtloc.io.writing import check_audio_name

    def run(file: Path, result: Path) -> None:
        with progress() as report, open_recording(file, ears, settings["check_channels"]) as recording:
            aid_recording(recording, result, HearingAid(recording.sample_rate, **settings), mend, report=report)

    path = input_path(source)
    if session.is_session(path):
        recorded = session.read_session(path)
        if set(settings) - {"model", "check_channels"} or mend != Mend():
            raise RtlocError(f"{path} has its own controls and ceiling. To use others, name the input.wav in it")
        check_audio_name(output)
        check_file(output, [path / session.INPUT, path / session.OUTPUT], overwrite)
        with progress() as report:
            replay_session(recorded, output, settings.get("model"), ears, report)
    elif is_folder(path):
        for_each_recording(path, output, ".wav", run)
    else:
        check_audio_name(output)
        check_file(output, [path], overwrite)
        run(path, output)


def _live(settings: dict[str, Any], osc_in: str | None, format: Format | None, seconds: float | None) -> None:
    from rtloc.cli.following import follow
    from rtloc.live.aid import remote
    from rtloc.live.aid.live_aid import wear
    from rtloc.live.display.view import View
    from rtloc.live.osc_server import osc_server

    with ExitStack() as stack:
        connect_osc = stack.enter_context(osc_server(osc_in)) if osc_in is not None else None
        live_aid = stack.enter_context(wear(**settings))
        view = View()
        if connect_osc:
            connect_osc(partial(remote.set_controls, live_aid))
        keyboard = remote.Keyboard(live_aid, lambda: (view.snapshot() or {}).get("azimuth"), live_aid.stop)
        say("a research prototype, not a medical device. Use closed earphones: loudspeakers will howl")
        if stack.enter_context(keyboard.listening()):
            say(remote.KEYS)
        follow(live_aid, view, format, [], seconds, keep_going=True)
    if limiting := live_aid.path.limiting_report():
        say(limiting)
    if live_aid.late or live_aid.source.overflows:
        say(
            f"in {live_aid.health.seconds:.1f} s, filters were late on {live_aid.late} hops, "
            f"and the driver reported {live_aid.source.overflows} xruns"
        )
