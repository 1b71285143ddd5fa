"""The architecture: which layer may import which, and what a warm start may load."""

import ast
import os
import subprocess
import sys
import tomllib
from collections import defaultdict
from functools import cache
from graphlib import TopologicalSorter
from importlib.util import find_spec
from pathlib import Path

import pytest

from support import ROOT, onnx_file, write

pytestmark = pytest.mark.each_ort

LAYERS = [
    *("engine", "storage", "language", "models", "ort", "building", "trials", "sessions", "audit"),
    *("discovery", "api", "export", "programs", "authoring", "fleet", "tuning", "formats", "cli"),
]
PURE = {
    *("__future__", "collections", "dataclasses", "difflib", "fnmatch", "functools", "hashlib", "itertools"),
    *(
        "json",
        "math",
        "operator",
        "re",
        "types",
        "typing",
        "bisect",
        "contextlib",
        "heapq",
        "unicodedata",
        "weakref",
    ),
}
PACKAGE = ROOT / "policy"
MODULES = sorted(path for path in PACKAGE.rglob("*.py") if path.parent != PACKAGE or path.stem in LAYERS)


@cache
def nodes(path):
    return list(ast.walk(ast.parse(path.read_text(encoding="utf-8"))))


def libraries(path):
    """The top-level names that a module imports from outside the package, other than for their types."""
    blocks = (
        node for node in nodes(path) if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"
    )
    for_types = {each for block in blocks for each in block.body}
    run = [node for node in nodes(path) if node not in for_types]
    names = [alias.name for node in run if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module for node in run if isinstance(node, ast.ImportFrom) and not node.level]
    return {name.partition(".")[0] for name in names}


def imports(path):
    """The package's own files that a module imports, at any depth of its code, each with a name."""
    for node in nodes(path):
        if isinstance(node, ast.ImportFrom) and node.level:
            base = path.parents[node.level - 1].joinpath(*(node.module or "").split("."))
            for alias in node.names:
                files = (base / f"{alias.name}.py", base.with_suffix(".py"), base / "__init__.py")
                yield next(filter(Path.exists, files)), alias.name


def layer(path):
    return path.relative_to(PACKAGE).parts[0].removesuffix(".py")


def is_private(name):
    return name.startswith("_") and not name.endswith("__") and name != "_replace"  # of named tuples


def test_a_layer_imports_only_those_before_it():
    upward = {
        (str(path.relative_to(ROOT)), layer(other))
        for path in MODULES
        for other, _ in imports(path)
        if LAYERS.index(layer(other)) > LAYERS.index(layer(path))
    }
    assert {layer(path) for path in MODULES} == set(LAYERS)
    assert upward == set()


def test_no_imports_form_a_circle():
    graph = {path: {other for other, _ in imports(path)} for path in MODULES}
    assert len(list(TopologicalSorter(graph).static_order())) == len(MODULES)  # or it names the circle


def test_no_layer_uses_a_private_name_of_another():
    defined, used = defaultdict(set), set()
    for path in MODULES:
        for node in nodes(path):
            if isinstance(node, ast.FunctionDef | ast.ClassDef):
                defined[node.name].add(layer(path))
            elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                defined[node.id].add(layer(path))
            elif isinstance(node, ast.Attribute) and ast.unparse(node.value) in ("self", "cls"):
                defined[node.attr].add(layer(path))
            elif isinstance(node, ast.Attribute) and is_private(node.attr) and path.stem != "private":
                used.add((path, node.attr))
    strangers = {
        (path.name, name) for path, name in used if defined[name] and layer(path) not in defined[name]
    }
    imported = {(path.name, name) for path in MODULES for _, name in imports(path) if is_private(name)}
    assert strangers | imported == set()


def test_every_package_is_built():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    folders = {".".join(["ortpolicy", *path.parent.relative_to(PACKAGE).parts]) for path in MODULES}
    assert folders - set(listed) == set()


def test_the_engine_imports_nothing_that_reaches_the_world():
    used = {name for path in MODULES if layer(path) == "engine" for name in libraries(path)}
    assert used - PURE == set()


@pytest.mark.parametrize(("library", "owner"), [("onnxruntime", "ort"), ("click", "cli")])
def test_one_layer_owns_a_library(library, owner):
    assert {layer(path) for path in MODULES if library in libraries(path)} == {owner}


def test_only_one_layer_reaches_onnx_runtime_through_its_modules():
    doors = {"ort", "native", "wrapper_module"}
    taken = {
        (str(path.relative_to(PACKAGE)), name)
        for path in MODULES
        for other, name in imports(path)
        if layer(path) != "ort" == layer(other) and (name in doors or other.stem == name)
    }
    assert taken == set()


def test_only_one_file_knows_the_private_names_of_onnx_runtime():
    wrapper = Path(find_spec("onnxruntime").origin).with_name("capi") / "onnxruntime_inference_collection.py"
    private = {
        node.attr for node in nodes(wrapper) if isinstance(node, ast.Attribute) and is_private(node.attr)
    }
    private |= {wrapper.stem, "_pybind_state"}

    def named(path):
        for node in nodes(path):
            if isinstance(node, ast.Attribute) and ast.unparse(node.value) not in ("self", "cls"):
                yield node.attr
            elif isinstance(node, ast.Constant) and isinstance(node.value, str):
                yield node.value

    known = {
        (path.relative_to(PACKAGE).as_posix(), name) for path in MODULES for name in private & {*named(path)}
    }
    assert ("ort/private.py", "_sess") in known
    assert {(file, name) for file, name in known if file != "ort/private.py"} == set()


@pytest.mark.parametrize(
    ("flags", "needed"),
    [([], {"storage"}), (["--workers=2"], {"storage", "language", "audit", "api", "cli"})],
)
def test_the_launcher_imports_only_what_it_needs(flags, needed, monkeypatch):
    for name in [name for name in os.environ if name.startswith("ORTPOLICY_TEST_")]:
        monkeypatch.delenv(name)
    run = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "ortpolicy",
        "run",
        *flags,
        "--",
        sys.executable,
        "-c",
        "",
    ]
    _, warm = (subprocess.run(run, capture_output=True, text=True, check=True).stderr for _ in "12")
    names = {line.rpartition("|")[2].strip() for line in warm.splitlines()}
    layers = {name.split(".")[1] for name in names if name.startswith("ortpolicy.")}
    assert layers == {"engine", "programs", *needed}
    assert not names & {"onnxruntime", "pydantic", "logging", "tempfile"}
    assert ("ortpolicy.engine.policy" in names) == bool(flags)


def test_a_warm_start_imports_no_heavy_library():
    write("site.yaml", "version: 1\ninclude: [builtin:default]")
    call = f"ortpolicy.create_session('{onnx_file()}', policy='site.yaml')"
    program = f"import ortpolicy, sys; {call}; print(*sys.modules)"
    cold, warm = (
        set(subprocess.check_output([sys.executable, "-c", program], text=True).split()) for _ in "12"
    )
    assert "pydantic" in cold
    assert not warm & {
        "pydantic",
        "ruamel.yaml",
        "jsonschema",
        "structlog",
        "click",
        "tqdm",
        "onnx",
    }
