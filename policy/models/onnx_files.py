"""Read one ONNX file, on disk or in memory: its graph, the files that it needs, and its faults."""

from __future__ import annotations

import hashlib
import io
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import BinaryIO, TypeVar

from ..engine.errors import InputError, bad_input
from ..engine.immutable import immutable
from ..engine.model import InMemory
from ..engine.plain import from_plain, to_plain
from ..storage.cache import about_file
from ..storage.changes import FileState, file_state
from ..storage.files import open_regular, reading
from ..storage.hashing import file_sha256
from .graph import Graph, scan
from .paths import exists, inside, is_absolute
from .wire import MalformedError, OverLimitError, TruncatedError, Wire

T = TypeVar("T")

_CACHED_FROM = 2**14  # A file of fewer bytes is as quick to scan as to look up.
_HEAD = 256
_LFS_POINTER = b"version https://git-lfs"
_FETCH_AGAIN = "copy or download it again"
_EXPORT = "export the model to ONNX"
_IMPOSTORS = {
    _LFS_POINTER: ("a Git LFS pointer, not the file itself", "run `git lfs pull` in its repository"),
    b"<": ("an HTML or XML page, not an ONNX model", "download the file itself, not the page about it"),
    b"{": ("JSON, not an ONNX model", "a failed download may have saved the server's error"),
    b"PK\x03\x04": ("a zip archive or a PyTorch checkpoint, not an ONNX model", f"unpack it, or {_EXPORT}"),
    b"\x1f\x8b": ("a gzip archive, not an ONNX model", "unpack it"),
    b"GGUF": ("a GGUF file, not an ONNX model", _EXPORT),
}


@immutable
class OnnxFile:
    graph: Graph
    companions: Mapping[str, Path]  # These are its weights and binaries, by the graph's names for them.
    states: Mapping[str, FileState]  # Each file's state was taken before it was read.

    def check_unchanged(self) -> None:
        """Raise if a file has changed, since its facts and its hash were read one after the other."""
        for path, state in self.states.items():
            if _state(path) != state:
                help = (
                    "load it again; to replace a model in one step, write it under a new name and rename it"
                )
                raise bad_input(f"`{path}` changed while it was being read", help)


def read_onnx(source: str, weights_folder: Path | None = None) -> OnnxFile:
    """Read a file's facts, and check that all that it needs is there.

    By default its weights are beside it. For bytes they are in the working directory, as for ORT.
    """
    states = {source: _state(source)}
    graph, path = read_graph(source), Path(source)
    wanted = {name: (weights_folder or path.parent, size, "weights") for name, size in graph.weights.items()}
    # An EPContext node may wrap OpenVINO's own format: a graph in XML, with its weights beside it.
    beside = (name.removesuffix(".xml") + ".bin" for name in graph.binaries if name.endswith(".xml"))
    for name in (*graph.binaries, *(name for name in beside if exists(path.parent / name))):
        wanted[name] = path.parent, 1, "compiled code"
    companions = {}
    for name, (folder, least, what) in wanted.items():
        companion = companions[name] = _companion(path, folder, name, what)
        states[str(companion)] = state = _state(str(companion))
        _check_companion(companion, state.size, least, path)
    return OnnxFile(graph, companions, states)


def sha256_of(source: str) -> str:
    if isinstance(source, InMemory):
        return _once(source, "sha256", lambda: hashlib.sha256(source.content).hexdigest())
    return file_sha256(Path(source))


def read_graph(source: str) -> Graph:
    if isinstance(source, InMemory):
        return _once(source, "graph", lambda: _parse(source, io.BytesIO(source.content)))
    path = Path(source)

    def parse() -> Graph:
        with open_regular(path) as file:
            return _parse(source, file)

    if _state(source).size < _CACHED_FROM:
        return parse()
    return from_plain(Graph, about_file(path, "graph", lambda: to_plain(parse())))


def _once(source: InMemory, question: str, answer: Callable[[], T]) -> T:
    """Keep an answer with the bytes, since they cannot change and every audited session asks again."""
    known: dict[str, T] = vars(source)
    if question not in known:
        known[question] = answer()
    return known[question]


def _state(source: str) -> FileState:
    if isinstance(source, InMemory):
        return FileState(len(source.content))
    with reading(Path(source)):
        return file_state(source)


def _parse(name: str, file: BinaryIO) -> Graph:
    if not (head := file.read(_HEAD)):
        raise bad_input(f"`{name}` is empty", _FETCH_AGAIN)
    if head[4:8] == b"ORTM":
        from .ort_format import scan_ort

        return scan_ort(file)
    try:
        return scan(Wire(file))
    except OverLimitError as error:
        raise bad_input(f"`{name}` is over the limit: it has {error}") from None
    except MalformedError as error:
        raise _diagnose(name, head, error) from None


def _diagnose(name: str, head: bytes, error: MalformedError) -> InputError:
    for start, (what, help) in _IMPOSTORS.items():
        if head.removeprefix(b"\xef\xbb\xbf").lstrip().startswith(start):
            return bad_input(f"`{name}` is {what}", help)
    if head[0] != 0x08:  # Every writer puts `ir_version` first.
        return bad_input(f"`{name}` is not an ONNX model")
    if isinstance(error, TruncatedError):
        return bad_input(f"`{name}` is truncated: it ends in the middle of the model", _FETCH_AGAIN)
    return bad_input(f"`{name}` is damaged, or is not an ONNX model", _FETCH_AGAIN)


def _companion(model: Path, folder: Path, name: str, what: str) -> Path:
    path = folder / name
    with reading(path):
        # In the Hugging Face cache, the model and its weights are both links into one other folder.
        if is_absolute(name) or not inside(path, folder, model.resolve().parent):
            help = "ONNX Runtime loads them only from the model's folder, or below it"
            raise bad_input(f"`{model}` keeps its {what} outside its folder, in `{name}`", help)
        if not path.exists():
            help = f"put that file in `{folder.absolute()}`"
            raise bad_input(f"`{model}` is missing its {what}, `{name}`", help)
    return path


def _check_companion(path: Path, size: int, least: int, model: Path) -> None:
    with open_regular(path) as file:
        head = file.read(len(_LFS_POINTER))
    if head == _LFS_POINTER:
        what, help = _IMPOSTORS[_LFS_POINTER]
        raise bad_input(f"`{path}` is {what}", help)
    if least and not size:
        raise bad_input(f"`{path}` is empty", _FETCH_AGAIN)
    if size < least:
        message = f"`{path}` is truncated: it has {size:,} bytes, and `{model.name}` needs {least:,}"
        raise bad_input(message, _FETCH_AGAIN)
