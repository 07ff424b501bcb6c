"""Making and saving a figure without a screen."""

from pathlib import Path

from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure

from rtloc.errors import RtlocError
from rtloc.io.output import new_file
from rtloc.io.text import printable

_MARK = "drawn by rtloc with Matplotlib"
_MARK_KEYS = {".png": "Software", ".svg": "Creator", ".pdf": "Creator"}
_LARGEST_PICTURE = 64 * 2**20  # bytes


def check_format(path: Path) -> None:
    """Refuse, before any work, a name that is not a picture's."""
    if path.suffix.lower().lstrip(".") not in FigureCanvasBase.get_supported_filetypes():
        raise RtlocError(f"cannot draw into {path}. Give a name that ends in .png, .svg or .pdf")


def is_own_picture(path: Path) -> bool:
    """Whether rtloc drew a file, so that drawing it again loses nothing."""
    return path.stat().st_size < _LARGEST_PICTURE and _MARK.encode() in path.read_bytes()


def label(text: object) -> str:
    """Escape a user's text, so that Matplotlib does not read it as mathematics."""
    return printable(text).replace("$", r"\$")


def new_figure(width: float, height: float) -> Figure:
    """Make a figure. Its width and height are in inches."""
    return Figure((width, height), dpi=110, layout="constrained")


def save(figure: Figure, path: Path) -> None:
    """Write the figure whole, or not at all."""
    with new_file(path) as draft:
        key = _MARK_KEYS.get(path.suffix.lower())
        figure.savefig(draft, metadata={key: _MARK} if key else None)
