"""How long jobs report progress without knowing who is listening."""

from collections.abc import Callable

type Report = Callable[[str, float, float], None]
"""Called with the name of a stage, the amount of work that is done, and the total amount."""


def quiet(stage: str, done: float, total: float) -> None:
    """Report nothing."""
