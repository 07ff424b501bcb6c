"""The `rtloc` command. Each subcommand imports the engine only when it runs, so help is quick."""

import atexit
import gc
import logging
import os
import signal
import sys
from contextlib import suppress
from typing import Annotated

import typer

from rtloc.cli import aid, bench, calibrate, demo, devices, evaluate, live, locate, process, separate, train
from rtloc.cli.terminal import Messages, say
from rtloc.cli.usage import Command, describe_usage_error
from rtloc.errors import RtlocError
from rtloc.io.os_errors import describe, reader_left
from rtloc.version import version as installed_version

app = typer.Typer(add_completion=False, rich_markup_mode=None, context_settings={"help_option_names": ["-h", "--help"]})
for command in (
    demo.demo,
    locate.locate,
    live.live,
    devices.devices,
    aid.aid,
    separate.separate,
    calibrate.calibrate,
    bench.bench,
    evaluate.evaluate,
    train.train,
):
    app.command(cls=Command)(command)


@app.callback(invoke_without_command=True)
def overview(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version and exit.")] = False,
) -> None:
    """Say where a talker is, every 10 ms, from two ear microphones. Start with: rtloc demo"""
    if version:
        print(f"rtloc {installed_version()}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        print(context.get_help())


def _skip_garbage_collection() -> None:
    """Skip the search for garbage at exit, unless PyTorch's Triton would then report its objects as leaked."""
    if "triton" not in sys.modules:
        gc.freeze()


def main() -> None:
    """Run a command. Bad input gives one line and a non-zero exit."""
    # Importing and compiling make many long-lived objects. Searching them for garbage takes a fifth of the start-up.
    gc.set_threshold(100_000)
    atexit.register(_skip_garbage_collection)
    process.prepare()
    logging.getLogger("rtloc").addHandler(Messages())
    logging.getLogger("rtloc").setLevel(logging.INFO)
    command = typer.main.get_command(app)
    try:
        with command.make_context("rtloc", sys.argv[1:]) as context:
            command.invoke(context)
        sys.stdout.flush()
    except typer.Exit as stop:
        sys.exit(stop.exit_code)
    except KeyboardInterrupt as interrupt:
        sys.exit(128 + (interrupt.number if isinstance(interrupt, process.Terminated) else signal.SIGINT))
    except (RtlocError, OSError) as error:
        with suppress(OSError):
            sys.stdout.flush()
        # Discard any further output. Otherwise Python would fail again when it flushes standard output at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not reader_left(error):
            say(describe(error))
            sys.exit(1)
    except typer.TyperException as error:
        say(describe_usage_error(error))
        sys.exit(2)
