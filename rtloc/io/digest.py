"""Short names for data, to tell whether two runs used the same."""

import os
from collections.abc import Sequence
from hashlib import file_digest, sha256
from pathlib import Path


def digest(*contents: bytes) -> str:
    """Return the first twelve hexadecimal digits of the contents' SHA-256."""
    return sha256(b"".join(contents)).hexdigest()[:12]


def describe_files(paths: Sequence[Path]) -> str:
    """How many files there are, and a digest of their names and contents."""
    whole = sha256()
    for path in paths:
        with path.open("rb") as file:
            whole.update(os.fsencode(path.name) + file_digest(file, sha256).digest())
    return f"{len(paths)} files, {digest(whole.digest())}"
