"""Short names for data, to tell whether two runs used the same."""

import os
from collections.abc import Sequence
from hashlib import sha256
from pathlib import Path


def digest(*contents: bytes) -> str:
    """Twelve hexadecimal digits."""
    return sha256(b"".join(contents)).hexdigest()[:12]


def describe_files(paths: Sequence[Path]) -> str:
    """How many files there are, and a digest of their names and sizes."""
    return f"{len(paths)} files, {digest(*(os.fsencode(f'{path.name} {path.stat().st_size} ') for path in paths))}"
