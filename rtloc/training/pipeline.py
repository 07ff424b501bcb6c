"""Running a recipe's stages. Each stage is saved when it ends, so that a stopped run can resume."""

import shutil
from pathlib import Path

import torch

from rtloc.errors import RtlocError
from rtloc.io.output import check_folder, claim_folder
from rtloc.model.model import Model
from rtloc.progress import Report, quiet
from rtloc.scenes.corpus import fingerprint
from rtloc.training.recipes import RECIPES, Recipe

MAX_EFFORT = 4.0


def train(
    data: Path, output: Path, recipe: str = "default", seed: int = 0, effort: float = 1.0, report: Report = quiet
) -> Model:
    """Train a model into the new folder `output`. Until it is done, the work is kept beside it in `<output>.work`."""
    check_folder(output)
    if not 0 < effort <= MAX_EFFORT:
        raise RtlocError(f"an effort of {effort:g} is not supported. Use more than 0 and at most {MAX_EFFORT:g}")
    command = f"rtloc train --recipe {recipe} --seed {seed} --effort {effort:g} --data DATA --output FOLDER"
    training: dict[str, object] = {"command": command, "data": fingerprint(data)}
    output = output.resolve()
    work = output.with_name(f"{output.name}.work")
    claim_folder(work, training)

    torch.set_num_threads(1)  # results then do not depend on the number of cores, and other cores make scenes
    model = Model(output.name, training=training)
    for name, stage in RECIPES[recipe](Recipe(data, work, seed, effort, report)):
        if not (work / name).exists():
            stage(model).save(work / name)
        model = Model.load(work / name)
    model.save(output)
    shutil.rmtree(work, ignore_errors=True)  # Windows cannot delete the sounds while they are mapped
    return Model.load(output)
