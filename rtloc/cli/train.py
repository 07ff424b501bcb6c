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
    paper = "paper"


def train(
    output: Annotated[Path, typer.Option(metavar="FOLDER", help="The new model folder.")],
    data: DataOption = None,
    recipe: Annotated[Recipe, typer.Option(help="Our model, or the paper's.")] = Recipe.default,
    seed: SeedOption = 0,
    effort: Annotated[float, typer.Option(metavar="X", help="Scales all counts of examples, steps and trials.")] = 1.0,
) -> None:
    """Train a model from a data folder.

    After a stop, the same command goes on where it was.
    """
    folder = needed_data(data)
    require("train")
    from rtloc.training import pipeline

    with progress() as report:
        pipeline.train(folder, output, recipe.value, seed, effort, report)
    say(f"wrote {output}. Use it with --model {output}")
