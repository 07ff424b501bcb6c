"""`rtloc live`."""

import signal
import sys
from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rtloc.cli import options
from rtloc.cli.options import Format, parse_channels
from rtloc.cli.terminal import describe, hush_libraries, say
from rtloc.errors import RtlocError

if TYPE_CHECKING:
    from rtloc.live.listener import Listener
    from rtloc.live.outlet import Outlet
    from rtloc.live.sources import Source
    from rtloc.live.view import View

CHECK_SECONDS, _REACTION = 5, 1  # each part of the check, and its start, in which the user is still moving
_ROOM = 1.0  # seconds of estimates that wait for a slow consumer
_STDOUT = "standard output"
_FRAMES_A_SECOND = 12
_WORTH_SAYING = 50  # blocks


def live(
    device: Annotated[
        str | None, typer.Option(metavar="NUMBER|NAME", help="From `rtloc devices`; part of a name will do.")
    ] = None,
    host_api: options.HostApiOption = None,
    channels: options.ChannelsOption = None,
    sample_rate: Annotated[int | None, typer.Option(metavar="HZ", help="[default: the device's own]")] = None,
    block_size: Annotated[int | None, typer.Option(metavar="FRAMES", help="[default: 10 ms]")] = None,
    input: Annotated[Path | None, typer.Option(metavar="FILE", help="Play a file at its true speed instead.")] = None,
    check: Annotated[bool, typer.Option("--check", help="Check the wiring with your voice, then end.")] = False,
    invert: options.InvertOption = False,
    delay: options.DelayOption = 0,
    gain: options.GainOption = 0,
    format: Annotated[Format | None, typer.Option(help="[default: text in a terminal, else jsonl]")] = None,
    web: Annotated[bool, typer.Option("--web", help="Also serve a page, on this machine alone.")] = False,
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="The page's; 0 takes a free one.")] = 8765,
    osc: Annotated[str | None, typer.Option(metavar="[HOST:]PORT", help="Also send OSC there.")] = None,
    osc_table: Annotated[
        str | None, typer.Option(metavar="FIRST,STEP,COUNT", help="A beamformer's directions, for /rtloc/index.")
    ] = None,
    lsl: Annotated[
        str | None, typer.Option(metavar="NAME", help="Also offer an LSL stream, to the whole network.")
    ] = None,
    record: Annotated[Path | None, typer.Option(metavar="FILE.wav", help="Keep the raw input.")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Let --record replace a file.")] = False,
    seconds: Annotated[float | None, typer.Option(min=0, metavar="S", help="Stop after so long.")] = None,
    model: options.ModelOption = "default",
    method: options.MethodOption = "tracker",
    check_channels: options.CheckChannelsOption = True,
) -> None:
    """Follow the talker from two microphones, until Ctrl-C."""
    from rtloc.dsp.mend import Mend
    from rtloc.live import outputs
    from rtloc.live.listener import listen, new_source
    from rtloc.live.outlet import Outlet
    from rtloc.live.view import View

    hush_libraries()
    ears, mend = parse_channels(channels), Mend(invert, delay, gain)
    source: dict[str, Any] = {"device": device, "host_api": host_api, "channels": ears, "input": input}
    source |= {"sample_rate": sample_rate, "block_size": block_size}
    if check:
        if mend != Mend() or record or web or osc or lsl:
            raise RtlocError("--check hears the raw input and then ends. Give it the options of the device alone")
        with closing(new_source(**source)) as opened:
            _check(opened, ears or (1, 2))
        return
    if osc_table and not osc:
        raise RtlocError("--osc-table needs somewhere to send the index. Add --osc PORT")

    format = format or (Format.text if sys.stdout.isatty() else Format.jsonl)
    consumers = {} if format is Format.text else {_STDOUT: outputs.lines(format is Format.csv)}
    if osc is not None:
        consumers["OSC"] = outputs.osc(osc, outputs.Table.parse(osc_table) if osc_table else None)
    if lsl is not None:
        consumers["LSL"] = outputs.lsl(lsl)
    sys.setswitchinterval(0.001)  # drawing must not keep the audio callback waiting for Python's usual 5 ms

    engine: dict[str, Any] = {"model": model, "method": method, "mend": mend, "check_channels": check_channels}
    with ExitStack() as stack:
        view = View()
        if web:  # first, so that a port in use costs no recording
            from rtloc.live.web import serve

            address = stack.enter_context(serve(view, port))
        listener = stack.enter_context(listen(**source, **engine, record=record, overwrite=overwrite))
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: listener.stop())
        if web:
            say(f"the page is at {address}")
        room = max(round(_ROOM * min(listener.source.sample_rate / listener.source.block_size, 100)), 2)
        outlets = [Outlet(name, consume, room) for name, consume in consumers.items()]
        stack.callback(_finish, outlets)
        show = _display(view, stack) if format is Format.text else None
        try:
            _follow(listener, view, outlets, show, seconds, keep_going=bool(web or record))
        except (RtlocError, OSError):
            raise
        except Exception as error:
            raise RtlocError(f"the worker failed: {error!r}") from error
    health, overflows = listener.health, listener.source.overflows
    if health.dropped or health.lost or overflows:
        say(
            f"of {health.seconds:.1f} s, rtloc dropped {health.dropped:.2f} s that had grown too old, and the driver "
            f"lost {health.lost:.2f} s and reported {overflows} overflows"
        )


def _follow(
    listener: "Listener",
    view: "View",
    outlets: list["Outlet[Any]"],
    show: "Outlet[float] | None",
    seconds: float | None,
    keep_going: bool,
) -> None:
    """Hand each result on, until the stream ends or nobody is left to take it."""
    from rtloc.live.outputs import Update
    from rtloc.summary import TROUBLES

    conditions: Counter[str] = Counter()
    drawn = 0.0
    for estimates in listener:
        update, now = Update(estimates, listener.epoch), listener.health.seconds
        for outlet in outlets:
            outlet.offer(update)
        view.add(listener, estimates)
        if show and now > drawn + 1 / _FRAMES_A_SECOND:
            show.offer(drawn := now)
        condition = estimates.condition[-1]
        conditions[condition] += 1
        if conditions[condition] == _WORTH_SAYING and condition in TROUBLES:
            say(TROUBLES[condition])
        for outlet in [outlet for outlet in (*outlets, show) if outlet and outlet.error]:
            _raise_failure(outlet)
            outlets.remove(outlet)
            if not outlets and not keep_going:
                return
        if seconds is not None and now >= seconds:
            return


def _raise_failure(outlet: "Outlet[Any]") -> None:
    if outlet.error and not (outlet.name == _STDOUT and isinstance(outlet.error, BrokenPipeError)):  # its reader left
        raise RtlocError(f"{outlet.name} failed: {describe(outlet.error)}") from outlet.error


def _finish(outlets: list["Outlet[Any]"]) -> None:
    for outlet in outlets:
        outlet.close(patience=0.5)
        _raise_failure(outlet)
        if outlet.skipped:
            say(f"{outlet.name} was read too slowly, and missed {outlet.skipped} results")


def _display(view: "View", stack: ExitStack) -> "Outlet[float]":
    """An outlet that redraws the terminal."""
    from rich.live import Live

    from rtloc.live.dial import draw
    from rtloc.live.outlet import Outlet

    screen = Live(draw(None), auto_refresh=False, redirect_stderr=sys.stderr.isatty())
    screen.start()
    outlet = Outlet[float]("the display", lambda _: screen.update(draw(view.snapshot()), refresh=True), room=1)

    @stack.callback
    def stop() -> None:
        if outlet.close(patience=0.5):  # a frozen terminal must not hold up the end
            screen.stop()

    return outlet


def _check(source: "Source", channels: tuple[int, int]) -> None:
    import numpy as np

    from rtloc.live.check import diagnose

    rate, parts = source.sample_rate, []
    source.start()
    blocks = source.blocks()
    for place in ("straight ahead of the microphones", "the microphones' left side"):
        say(f"speak now, for {CHECK_SECONDS} seconds, from {place}")
        heard, frames = [], 0
        while frames < CHECK_SECONDS * rate and (block := next(blocks, None)):
            heard.append(block.audio)
            frames += len(block.audio)
        if frames < (_REACTION + 1) * rate:
            raise RtlocError(f"{source.name} ended too soon. It needs {CHECK_SECONDS} s from ahead, then from the left")
        parts.append(np.concatenate(heard)[_REACTION * rate :])
    findings = diagnose(parts[0], parts[1], rate, channels)
    for finding in findings:
        print(f"{finding.name}: {finding.text}" + (f". Mend it with {finding.flag}" if finding.flag else ""))
    if not findings:
        print("ok: two live channels, left is left, and they agree in polarity, timing and level")
        return
    if len(flags := [finding.flag for finding in findings if finding.flag]) > 1:
        print(f"Together, for rtloc live or rtloc locate: {' '.join(flags)}")
    sys.stdout.flush()
    raise typer.Exit(1)
