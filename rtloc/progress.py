"""How long jobs report progress without knowing who is listening."""

from collections.abc import Callable

Report = Callable[[str, float, float], None]
"""Called with what is being done, how much of it is done, and how much there is in all."""


def quiet(stage: str, done: float, total: float) -> None:
    """Report nothing."""
