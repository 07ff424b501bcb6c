"""Optional dependencies."""

from importlib.util import find_spec

from rtloc.errors import RtlocError

_MODULES = {
    "clarity": ["clarity"],
    "lsl": ["pylsl"],
    "osc": ["pythonosc"],
    "plot": ["matplotlib"],
    "sofa": ["sofar"],
    "table": ["pandas"],
    "eval": ["distributed", "joblib", "matplotlib", "optuna", "pyroomacoustics", "pystoi", "sofar"],
    "train": ["joblib", "onnx", "onnxscript", "optuna", "sofar", "torch"],
}


def require(extra: str) -> None:
    """Raise an error unless the packages of an extra are installed. Call this before any work."""
    if missing := [module for module in _MODULES[extra] if find_spec(module) is None]:
        raise RtlocError(f'this needs {", ".join(missing)}. In the rtloc folder, run: pip install ".[{extra}]"')
