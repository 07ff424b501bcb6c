"""Imports point down the layers of docs/architecture.md, and the tests and the benchmarks do not import each other."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
# From the bottom up. A part may import from its own package and from lower layers, but not from its layer's others.
LAYERS = [
    ["errors", "grid", "processes", "progress", "timing", "version", "demo"],
    ["exclusive", "extras", "geometry", "jit"],
    ["dsp"],
    ["io"],
    ["model"],
    ["frontend"],
    ["localization"],
    ["separation", "sinks", "scenes"],
    ["aid", "calibration", "plots"],
    ["live", "evaluation", "training"],
    ["benchmark"],
    ["cli"],
    ["__init__", "__main__"],
]
HEIGHT = {part: height for height, layer in enumerate(LAYERS) for part in layer}


def imports(path):
    """Every name that a file imports, also within functions, as the parts between its dots."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = node.module.split(".") if isinstance(node, ast.ImportFrom) else []
            yield from ([*prefix, *alias.name.split(".")] for alias in node.names)


def test_imports_point_down_the_layers():
    upward = []
    for path in (ROOT / "rtloc").rglob("*.py"):
        part = path.relative_to(ROOT / "rtloc").parts[0].removesuffix(".py")
        for package, other, *_ in ([*name, "__init__"] for name in imports(path)):
            if package == "rtloc" and other != part and HEIGHT.get(other, HEIGHT["__init__"]) >= HEIGHT[part]:
                upward.append(f"{path.relative_to(ROOT)} imports rtloc.{other}")
    assert upward == []


@pytest.mark.parametrize(
    ("folder", "forbidden"),
    [
        ("rtloc", {"tests", "bench", "scripts"}),
        ("scripts", {"tests", "bench"}),
        ("tests", {"bench"}),
        ("bench", {"tests"}),
    ],
)
def test_folders_keep_apart(folder, forbidden):
    imported = {name[0] for path in (ROOT / folder).rglob("*.py") for name in imports(path)}
    assert "rtloc" in imported
    assert not imported & forbidden


def test_only_the_jit_package_writes_llvm():
    users = {path.parent.name for path in (ROOT / "rtloc").rglob("*.py") if "intrinsic" in path.read_text("utf-8")}
    assert users == {"jit"}
