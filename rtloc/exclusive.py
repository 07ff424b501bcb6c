"""Refusing a second caller of an object that keeps a stream's state."""

import threading

from rtloc.errors import RtlocError


def refuse_if_held(lock: threading.Lock, owner: object) -> threading.Lock:
    """Raise if another caller holds the lock. Otherwise return it, for a `with` statement.

    Two threads in one kernel's state would corrupt memory. If two callers find the lock free at once, the second waits.
    The caller takes the lock in a `with` statement, so that Ctrl-C cannot leave it held.
    """
    if lock.locked():
        raise RtlocError(
            f"this {type(owner).__name__} is already in a call. Use it from one thread at a time, or make one for each"
        )
    return lock
