"""The web server. It serves the page, and the view's snapshots as server-sent events, on loopback only."""

import json
import socketserver
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any

from rtloc.errors import RtlocError
from rtloc.live.display.view import View

_FILES = {"/": ("page.html", "text/html"), "/page.js": ("page.js", "text/javascript")}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'unsafe-inline'; connect-src 'self'; img-src data:; "
    "frame-ancestors 'none'"
)
_SNAPSHOT_INTERVAL_SECONDS = 0.05
MAX_PAGES = 16


class _Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    block_on_close = False
    # On Windows this option would let two programs take the same port.
    allow_reuse_address = sys.platform != "win32"

    def __init__(self, port: int, view: View) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.view = view
        self.closing = threading.Event()
        self.pages = threading.Semaphore(MAX_PAGES)

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), OSError):  # a page that went away is no error
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 5  # seconds after which a client that neither sends nor reads is disconnected

    def do_GET(self) -> None:
        # Another site's page can reach this port too: by its address, or by pointing its own name at it.
        host = self.headers.get("Host", "").lower()
        origin = self.headers.get("Origin")
        if host.partition(":")[0] not in ("127.0.0.1", "localhost") or origin not in (None, f"http://{host}"):
            self.send_error(HTTPStatus.FORBIDDEN)
        elif self.path in _FILES:
            name, kind = _FILES[self.path]
            self._send_headers(kind)
            self.wfile.write(Path(__file__).with_name(name).read_bytes())
        elif self.path != "/events":
            self.send_error(HTTPStatus.NOT_FOUND)
        elif self.server.pages.acquire(blocking=False):
            try:
                self._send_events()
            finally:
                self.server.pages.release()
        else:
            self.send_error(HTTPStatus.SERVICE_UNAVAILABLE)

    def _send_events(self) -> None:
        self._send_headers("text/event-stream")
        while not self.server.closing.wait(_SNAPSHOT_INTERVAL_SECONDS):
            if state := self.server.view.snapshot():
                self.wfile.write(f"data: {json.dumps(state)}\n\n".encode())

    def _send_headers(self, kind: str) -> None:
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", f"{kind}; charset=utf-8")
        self.send_header("Content-Security-Policy", _POLICY)
        self.send_header("X-Content-Type-Options", "nosniff")
        self.send_header("Cache-Control", "no-store")
        self.end_headers()

    def log_message(self, format: str, *args: Any) -> None:
        """Requests are not logged."""


@contextmanager
def serve(view: View, port: int) -> Iterator[str]:
    """Serve the page during the `with` block, and yield its address. Use port 0 for any free port."""
    try:
        server = _Server(port, view)
    except OSError as error:
        raise RtlocError(
            f"cannot serve the page on port {port}: {error.strerror}. Choose another with --port"
        ) from error
    with server:
        threading.Thread(target=server.serve_forever, args=(0.2,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}/"
        finally:
            server.closing.set()
            server.shutdown()
