"""How a benchmark times the stages of a hop in place."""

from collections.abc import Callable
from typing import Any

type Stage = Callable[..., Any]
type StageTimer = Callable[[str, Stage], Stage]
"""Called once for each stage, with its name and its function. It returns the function to run in its place."""


def untimed(name: str, stage: Stage) -> Stage:
    """Leave a stage as it is, so that a hop costs nothing extra."""
    return stage
