"""`rtloc aid`."""

from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from rtloc.cli import options
from rtloc.cli.folders import for_each_recording
from rtloc.cli.options import Format, parse_channels
from rtloc.cli.terminal import hush_libraries, progress, say
from rtloc.errors import RtlocError
from rtloc.io.files import AUDIO, is_folder, paths_named
from rtloc.io.output import check_file

if TYPE_CHECKING:
    from rtloc.dsp.channel_correction import Mend


class _LiveOutputs(NamedTuple):
    """The options that say where the live estimates go."""

    format: Format | None
    web: bool
    port: int
    osc: str | None
    osc_table: str | None
    lsl: str | None


def aid(
    files: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[IN]...", help="Recordings, folders of them, - for standard input, or one session to repeat."
        ),
    ] = None,
    output: Annotated[
        str | None,
        typer.Option(
            metavar="OUT",
            help="The .wav or .flac file to write, - for standard output, or a new folder for many recordings.",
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
            help="Hearing thresholds in dB HL, at 250,500,1000,2000,4000,6000 Hz, or as HZ:DB,HZ:DB and so on.",
        ),
    ] = None,
    prescription: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Use nal-r for linear gain, or camfit for compression. [default: nal-r]"),
    ] = None,
    input_full_scale_spl: Annotated[
        float | None,
        typer.Option(metavar="DB", help="The dB SPL at which a sine reaches full scale at the microphones."),
    ] = None,
    max_gain: Annotated[
        float | None, typer.Option(metavar="DB", help="Cut the prescribed gain to this, up to 70. [default: 30]")
    ] = None,
    mask: Annotated[
        Path | None, typer.Option(metavar="FILE.onnx", help="Your own graph, which gives the target's mask.")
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
    howling_guard: Annotated[
        bool | None,
        typer.Option(
            "--howling-guard/--no-howling-guard",
            help="Test loud, steady tones with a faint noise, and lower the gain if they howl. [default: on]",
        ),
    ] = None,
    microphones: options.MicrophonesOption = None,
    yaw: options.YawOption = None,
    channels: options.MicrophoneChannelsOption = None,
    device: options.DeviceOption = None,
    output_device: options.OutputDeviceOption = None,
    output_channels: options.ChannelsOption = None,
    host_api: options.HostApiOption = None,
    sample_rate: options.RateOption = None,
    block_size: Annotated[
        int | None, typer.Option(metavar="FRAMES", help="Frames in each audio block. [default: 64 at 48 kHz]")
    ] = None,
    osc_in: Annotated[
        str | None,
        typer.Option(metavar="[HOST:]PORT", help="Receive controls, yaw and markers by OSC at this address."),
    ] = None,
    record: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Record the live session, so that it can be repeated.")
    ] = None,
    format: options.LiveFormatOption = None,
    web: options.WebOption = False,
    port: options.PortOption = options.DEFAULT_PORT,
    osc: options.OscOption = None,
    osc_table: options.OscTableOption = None,
    lsl: options.LslOption = None,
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

    It works on files, or live from microphones to closed earphones. It adds less than 5 ms of delay.
    This is a research prototype, not a medical device. It has no feedback cancellation, but turns a howl down.

    Example: rtloc aid noisy.wav --output clear.wav
    """
    from rtloc.dsp.channel_correction import Mend

    mend = Mend(invert, delay, gain)
    settings: dict[str, Any] = {"strength": strength, "hold_azimuth": hold, "audiogram": _thresholds(audiogram)}
    settings |= {"ceiling_dbfs": ceiling, "ceiling_spl": ceiling_spl, "full_scale_spl": full_scale_spl}
    settings |= {"prescription": prescription, "input_full_scale_spl": input_full_scale_spl, "max_gain_db": max_gain}
    settings |= {"mask": mask, "model": model, "check_channels": check_channels}
    settings |= {"howling_guard": howling_guard, "microphones": microphones}
    settings = {name: value for name, value in settings.items() if value is not None}
    live: dict[str, Any] = {"device": device, "output_device": output_device, "host_api": host_api, "record": record}
    live |= {"output_channels": parse_channels(output_channels, "--output-channels")}
    live |= {"sample_rate": sample_rate, "block_size": block_size}
    if (not files) != (output is None):
        raise RtlocError("a file needs both names: rtloc aid IN --output OUT. For live sound, give neither")
    chosen_channels = options.parse_microphone_channels(channels)
    outputs = _LiveOutputs(format, web, port, osc, osc_table, lsl)
    if not files or output is None:
        if yaw:
            raise RtlocError("--yaw goes with a file. For live sound, send the yaw to --osc-in PORT in its place")
        hush_libraries()
        _live(settings | live | {"channels": chosen_channels, "mend": mend}, osc_in, outputs, seconds)
        return
    live |= {"osc_in": osc_in, "seconds": seconds} | outputs._asdict()
    for name, value in (live | {"web": web or None, "port": port != options.DEFAULT_PORT or None}).items():
        if value is not None:
            raise RtlocError(f"--{name.replace('_', '-')} is for live sound. Leave it out with a file")
    _aid_files(paths_named(files), output, overwrite, chosen_channels, mend, yaw, settings)


def _ear(text: str) -> dict[float, float] | list[float]:
    parts = text.split(",")
    if ":" not in text:
        return [float(level) for level in parts]
    levels = {float(hertz): float(level) for hertz, level in (part.split(":") for part in parts)}
    if len(levels) < len(parts):
        raise RtlocError(f"--audiogram gives a frequency twice in {text}. Put a slash between the two ears")
    return levels


def _thresholds(text: str | None) -> list[Any] | None:
    from rtloc.aid.controls import LISTED_HZ

    if text is None:
        return None
    try:
        ears = [_ear(ear) for ear in text.split("/")]
    except RtlocError:
        raise
    except ValueError:
        ears = []
    if len(ears) not in (1, 2) or any(isinstance(ear, list) and len(ear) not in LISTED_HZ for ear in ears):
        raise RtlocError(
            f"--audiogram {text} is not an audiogram. Give six thresholds, as in 20,25,30,40,50,55, or frequencies "
            "with theirs, as in 500:25,1000:30,3000:50"
        )
    return [ears[0], ears[-1]]


def _aid_files(
    sources: list[Path],
    name: str,
    overwrite: bool,
    channels: tuple[int, ...] | None,
    mend: Mend,
    yaw: Path | None,
    settings: dict[str, Any],
) -> None:
    """Run one recording, many, or a recorded session with its controls, through the aid."""
    from rtloc.aid import session
    from rtloc.aid.hearing_aid import HearingAid
    from rtloc.aid.recordings import aid_recording
    from rtloc.aid.replay import replay_session
    from rtloc.dsp.channel_correction import Mend
    from rtloc.frontend.microphones import resolve_microphones
    from rtloc.io.audio import open_recording
    from rtloc.io.writing import STANDARD_OUTPUT, check_audio_name
    from rtloc.localization.yaw import yaw_track
    from rtloc.model.model import Model

    def run(file: Path, result: Path) -> None:
        model = Model.load(settings.get("model"))
        microphones = resolve_microphones(settings.get("microphones"), model)
        chosen: dict[str, Any] = settings | {"model": model, "microphones": microphones and microphones.alone()}
        track = yaw_track(yaw)
        chosen["yaw"] = track and track.first
        with (
            progress() as report,
            open_recording(file, channels, chosen["check_channels"], None, microphones) as recording,
        ):
            aid_recording(recording, result, HearingAid(recording.sample_rate, **chosen), mend, (), report, track)

    def check_output(inputs: list[Path]) -> None:
        check_audio_name(output)
        if output is not STANDARD_OUTPUT:
            check_file(output, inputs, overwrite)

    output = STANDARD_OUTPUT if name == "-" else Path(name)
    path = sources[0]
    if len(sources) == 1 and session.is_session(path):
        recorded = session.read_session(path)
        if set(settings) - {"model", "check_channels"} or mend != Mend() or yaw:
            raise RtlocError(f"{path} has its own controls and ceiling. To use others, name the input.wav in it")
        check_output([path / session.INPUT, path / session.OUTPUT])
        with progress() as report:
            replay_session(recorded, output, settings.get("model"), channels, report)
    elif len(sources) == 1 and not is_folder(path):
        check_output([path])
        run(path, output)
    elif any(map(session.is_session, sources)):
        raise RtlocError("a session is repeated alone. Give one session, and no other input")
    elif yaw:
        raise RtlocError("--yaw belongs to one recording. Give the recordings one at a time")
    elif output is STANDARD_OUTPUT or (output.suffix.lower() in AUDIO and not output.is_dir()):
        raise RtlocError(f"--output {name} takes one recording. For several, give a new folder")
    else:
        HearingAid(**settings)  # so that a wrong setting is refused once, and not for each recording
        for_each_recording(sources, output, ".wav", run)


def _live(settings: dict[str, Any], osc_in: str | None, outputs: _LiveOutputs, seconds: float | None) -> None:
    from rtloc.cli.following import follow, network_sinks, web_page
    from rtloc.live.aid import remote
    from rtloc.live.aid.live_aid import wear
    from rtloc.live.display.view import View
    from rtloc.live.osc_server import osc_server
    from rtloc.localization.schema import fields_for

    fields = fields_for(with_yaw=osc_in is not None)
    sinks = network_sinks(outputs.osc, outputs.osc_table, outputs.lsl, fields)
    with ExitStack() as stack:
        view = View()
        # The servers start first, so that a port that is in use leaves no session behind.
        address = stack.enter_context(web_page(view, outputs.port)) if outputs.web else None
        connect_osc = stack.enter_context(osc_server(osc_in)) if osc_in is not None else None
        live_aid = stack.enter_context(wear(**settings))
        if connect_osc:
            connect_osc(partial(remote.take_osc_message, live_aid, live_aid.mark))
        keyboard = remote.Keyboard(live_aid, lambda: (view.snapshot() or {}).get("azimuth"), live_aid.stop)
        say("a research prototype, not a medical device. Use closed earphones: loudspeakers will howl")
        if stack.enter_context(keyboard.listening()):
            say(remote.KEYS)
        if address:
            say(f"the page is at {address}")
        follow(live_aid, view, outputs.format, sinks, seconds, keep_going=True, fields=fields)
    if limiting := live_aid.path.limiting_report():
        say(limiting)
    if live_aid.late or live_aid.source.overflows:
        say(
            f"in {live_aid.health.seconds:.1f} s, filters were late on {live_aid.late} hops, "
            f"and the driver reported {live_aid.source.overflows} xruns"
        )
