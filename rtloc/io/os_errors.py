"""Reading the meaning of the operating system's errors."""

import errno
import sys


def describe(error: Exception) -> str:
    """Describe an error for the user, without its errno."""
    if isinstance(error, OSError) and error.errno == errno.EBADF:
        return "cannot write: standard output is closed"
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename or 'cannot write'}: {error.strerror}"
    return str(error)


def reader_left(error: BaseException) -> bool:
    """Whether an error means that the reader of standard output closed its pipe. On Windows that gives EINVAL."""
    on_windows = sys.platform == "win32" and isinstance(error, OSError) and error.errno == errno.EINVAL
    return isinstance(error, BrokenPipeError) or (on_windows and getattr(error, "filename", None) is None)
