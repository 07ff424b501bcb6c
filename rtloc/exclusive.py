"""Refusing a second caller of an object that keeps a stream's state."""

import threading

from rtloc.errors import RtlocError


def refuse_if_held(lock: "threading.Lock", owner: object) -> "threading.Lock":
    """Raise if another caller holds the lock. Otherwise return it, for a `with` statement.

    Two threads in one kernel's state would corrupt memory. Should two callers find the lock free at once, the second
    waits. A `with` statement cannot leave it held after Ctrl-C.
    """
    if lock.locked():
        raise RtlocError(
            f"this {type(owner).__name__} is already in a call. Use it from one thread at a time, or make one for each"
        )
    return lock
