"""What a figure was measured on."""

import os
import platform
from importlib import metadata

from llvmlite import binding


def describe_machine() -> dict[str, str]:
    """The processor, the system, and the versions of what runs a hop."""
    return {
        "processor": f"{platform.machine()} {binding.get_host_cpu_name()}, {os.cpu_count()} cores",
        "system": f"{platform.system()} {platform.release()}",
        "python": platform.python_version(),
    } | {package: metadata.version(package) for package in ("rtloc", "numpy", "numba", "onnxruntime")}
