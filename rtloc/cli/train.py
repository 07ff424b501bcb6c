"""`rtloc train`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from rtloc.cli.options import DataOption, SeedOption, needed_data
from rtloc.cli.terminal import progress, say
from rtloc.extras import require


class Recipe(StrEnum):
    default = "default"
    tracker = "tracker"
    paper = "paper"


def train(
    output: Annotated[Path, typer.Option(metavar="FOLDER", help="The new model folder.")],
    data: DataOption = None,
    recipe: Annotated[
        Recipe, typer.Option(help="Train the default model, train its tracker further, or train the paper's model.")
    ] = Recipe.default,
    seed: SeedOption = 0,
    effort: Annotated[
        float, typer.Option(metavar="X", help="Multiply the numbers of examples, steps and trials by this factor.")
    ] = 1.0,
) -> None:
    """Train a model from a data folder.

    If the training is interrupted, the same command resumes it.

    Example: rtloc train --data DATA --output my-model
    """
    folder = needed_data(data)
    require("train")
    from rtloc.training import pipeline

    with progress() as report:
        pipeline.train(folder, output, recipe.value, seed, effort, report)
    say(f"wrote {output}. Use it with --model {output}")
