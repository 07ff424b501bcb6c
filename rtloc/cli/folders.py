"""Running a command that writes a result on each recording of a folder."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path

import typer

from rtloc.cli.terminal import say
from rtloc.errors import ModelError, RtlocError
from rtloc.io.files import audio_in
from rtloc.io.output import check_folder


def for_each_recording(folder: Path, output: Path, suffix: str, run: Callable[[Path, Path], None]) -> None:
    """Call `run` with each recording and its result's path in the new folder `output`.

    If a recording is refused, the others still run. A result has its recording's name, with `suffix` in place of the
    old suffix. Where two names would clash, `suffix` is added after the old suffix instead.
    """
    files = audio_in(folder)
    check_folder(output)
    stems = Counter(str(file.with_suffix("")).casefold() for file in files)
    failed = False
    for file in files:
        name = file.stem if stems[str(file.with_suffix("")).casefold()] == 1 else file.name
        result = output / file.parent.relative_to(folder) / f"{name}{suffix}"
        result.parent.mkdir(parents=True, exist_ok=True)
        try:
            if result.exists():
                raise RtlocError(f"the result of {file} would replace another's, {result}. Rename one of them")
            run(file, result)
        except ModelError:
            raise
        except RtlocError as error:
            say(str(error))
            failed = True
    if failed:
        raise typer.Exit(1)
