"""What the command's process and its child processes share: the signals that end them, and ending together."""

import os
import signal
import threading
from collections.abc import Callable

ENDING_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name)]


def end_after(wait: Callable[[], object]) -> None:
    """End this process as soon as `wait` returns. A child uses it so that it never outlives a killed parent."""

    def wait_and_end() -> None:
        wait()
        os._exit(0)

    threading.Thread(target=wait_and_end, daemon=True).start()
