"""Receiving Open Sound Control messages."""

import ipaddress
import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any

from rtloc.errors import RtlocError
from rtloc.extras import require
from rtloc.sinks.osc import host_and_port

type Handler = Callable[..., None]
"""Takes a message's address and its values. It raises `RtlocError` for a message that it ignores."""


@lru_cache(maxsize=16)
def _warn_once(address: str, cause: str) -> None:
    """A sensor may repeat a wrong message a hundred times a second."""
    logging.getLogger("rtloc").warning("OSC message %s is ignored: %s", address, cause)


def _handle(handler: Handler, address: str, *values: Any) -> None:
    try:
        handler(address, *values)
    except RtlocError as error:
        _warn_once(address[:40], str(error)[:200])


@contextmanager
def osc_server(address: str) -> Iterator[Callable[[Handler], None]]:
    """Listen on "HOST:PORT", or on "PORT" for this machine only. Yields a function that sets the handler."""
    require("osc")
    from pythonosc.dispatcher import Dispatcher
    from pythonosc.osc_server import BlockingOSCUDPServer

    # With strict timing, a bundle with a future time stamp would hold up all later messages.
    dispatcher = Dispatcher(strict_timing=False)
    try:
        server = BlockingOSCUDPServer(host_and_port(address, "--osc-in"), dispatcher)
    except (OSError, UnicodeError) as error:
        raise RtlocError(
            f"cannot listen on --osc-in {address}: {getattr(error, 'strerror', error)}. Choose another"
        ) from error
    if not ipaddress.ip_address(server.socket.getsockname()[0]).is_loopback:
        logging.getLogger("rtloc").warning(
            "--osc-in %s listens beyond this machine: anyone there can send to it", address
        )
    threading.Thread(target=server.serve_forever, args=[0.2], daemon=True).start()
    try:
        yield lambda handler: dispatcher.set_default_handler(partial(_handle, handler))
    finally:
        server.shutdown()
        server.server_close()
