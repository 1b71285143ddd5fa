"""A fleet's inventories, models and requests are read from folders that hold other things too."""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import TypeVar

from ..audit.inputs import Archive
from ..audit.reader import distinct, is_audit_folder, readable
from ..audit.records import InputHashes, Record
from ..engine.errors import InputError, bad_input
from ..engine.inventory import Inventory
from ..engine.kinds import fold, short_ep
from ..engine.model import Model, as_opened
from ..engine.plain import digest, to_plain
from ..engine.request import Caller, Request
from ..engine.text import some
from ..language.documents import Node, Report, read_document
from ..language.inventories import read_inventory
from ..language.specs import likely_kinds
from ..models.file_names import HUB_REPOSITORY
from ..models.folders import GENAI_CONFIG
from ..models.packages import is_package
from ..models.reader import read_model
from ..storage.files import reading, require_regular
from .scenarios import Workload

K = TypeVar("K")

_DOCUMENTS = (".json", ".yaml", ".yml")
_SAVE = "save one for each host with `ortpolicy devices --json`"
_KINDS = {"inventory", "model", "policy", "test"}


class SavedFleet:
    """A saved fleet has the models and recorded requests under some folders, and the hosts under others.

    `workloads` holds the former by name, and those that share a name are told apart by what differs. With no
    folders of hosts, they are those of the audit logs, and a request keeps the inventory that it was made on.
    """

    def __init__(self, inventories: Sequence[Path], models: Sequence[Path]) -> None:
        self._archive, self._damaged, self._strays = Archive(), dict[str, None](), list[str]()
        self._files: dict[str, str] = {}  # Each goes by where it really is, since roots may overlap.
        self._named = set(map(str, inventories))  # One that the user named may be a pipe.
        self._logs: list[Path] = []
        for root in inventories:
            self._find_hosts(root)
        self._finder = finder = _ModelFinder()
        for root in models:
            finder.search(root)
        if not (inventories or finder.logs):
            raise bad_input(
                "`--inventories` is missing", "only audit logs in `--models` name their own hosts"
            )
        self._logs = self._logs if inventories else finder.logs
        found = [(Workload(model), {"path": str(path)}) for path, model in finder.models.items()]
        found += [(each, _particulars(each)) for each in self._requests(finder.logs, not inventories)]
        self.workloads = dict(sorted(_named(found), key=itemgetter(0)))

    @property
    def count(self) -> int | None:
        """Count the hosts, or return None if that cannot be known before they are read."""
        return None if self._logs else len(self._files)

    @property
    def warnings(self) -> list[str]:
        texts: dict[str, Iterable[str]] = {
            "damaged audit records were passed over, so a host or a request may be missing": self._damaged,
            "files that are no inventories were passed over": self._strays,
            "files that are no models were passed over": self._finder.strays,
        }
        return [
            f"{text}: {some([f'`{each}`' for each in places])}" for text, places in texts.items() if places
        ]

    def hosts(self) -> Iterator[tuple[str, Inventory]]:
        """Yield each with its source. Raise with all files' mistakes: a part of a fleet is no answer."""
        report, sound = Report(), True
        for file in self._files.values():
            try:
                if file not in self._named:
                    require_regular(Path(file))
                inventory = read_inventory(Path(file))
            except InputError as error:
                if file not in self._named and _is_stray(Path(file), "inventory"):
                    self._strays.append(file)
                    continue
                sound = False
                report.add(*(replace(each, file=each.file or file) for each in error.diagnostics))
            if sound:
                yield file, inventory
        report.raise_any()
        if len(self._strays) == self.count:
            raise bad_input(f"no file is an inventory: {some([f'`{each}`' for each in self._strays])}", _SAVE)
        for host, (_, folder, inputs) in sorted(
            self._latest(self._logs, lambda _, record: record.host).items()
        ):
            yield f"the audit log of {host}", self._archive.inventory(folder, inputs)

    def _find_hosts(self, root: Path) -> None:
        found = False
        for folder, subfolders, names in _walk(root):
            if root.is_dir() and is_audit_folder(folder):
                subfolders.clear()
                self._logs.append(folder)
                found = True
                continue
            real = folder.resolve()
            for name in _ending(names, _DOCUMENTS) if root.is_dir() else names:
                self._files.setdefault(f"{real}/{name}", str(folder / name))
                found = True
        if not found:
            raise bad_input(f"`{root}` holds no inventory: no .json, .yaml or .yml file, no audit log", _SAVE)

    def _requests(self, logs: Sequence[Path], own_inventories: bool) -> list[Workload]:
        """Take each host's latest record of a request, since a `models` rule changes the stored model."""
        requests: dict[str, Request] = {}
        models: dict[str, Model] = {}

        def made(folder: Path, record: Record) -> tuple[str, str, str]:
            assert record.inputs is not None
            requests.setdefault(request := digest(to_plain(record.request)), record.request)
            if record.inputs.model not in models:
                models[record.inputs.model] = self._archive.model(folder, record.inputs)
            variants = as_opened(models[record.inputs.model]).variants
            files = [(file.path, file.sha256) for variant in variants for file in variant.files]
            return fold(record.host), request, repr([record.model, files])

        hosts: dict[tuple[str, str], dict[str, Callable[[], Inventory] | None]] = defaultdict(dict)
        for (host, request, _), (_, folder, inputs) in self._latest(logs, made).items():
            read = partial(self._archive.inventory, folder, inputs) if own_inventories else None
            hosts[inputs.model, request][host] = read
        return [Workload(models[model], requests[request], own) for (model, request), own in hosts.items()]

    def _latest(
        self, logs: Sequence[Path], key_of: Callable[[Path, Record], K]
    ) -> dict[K, tuple[str, Path, InputHashes]]:
        """Return the time, the folder and the inputs of the latest decision with each key."""
        latest: dict[K, tuple[str, Path, InputHashes]] = {}
        for log in distinct(logs):
            for _, record, _ in readable(log, self._damaged.setdefault):
                if record.inputs and record.time >= latest.get(key := key_of(log, record), [""])[0]:
                    latest[key] = record.time, log, record.inputs
        if logs and not latest:
            raise bad_input(f"the audit log in `{logs[0]}` records no decision")
        return latest


def _document(path: Path) -> Node | None:
    with suppress(InputError):
        require_regular(path)
        return read_document(path, Report()).root
    return None


def _kinds(root: Node) -> Sequence[str]:
    return [fold(stated)] if (stated := root.text_of("kind")) else likely_kinds(root)


def _is_stray(path: Path, wanted: str) -> bool:
    """Tell whether a document is plainly another of ortpolicy's kinds, as a fleet's folder holds them all."""
    kinds = [] if (root := _document(path)) is None else _kinds(root)
    return len(kinds) == 1 and kinds[0] in _KINDS - {wanted}


def _is_package(path: Path) -> bool:
    return (root := _document(path)) is not None and is_package(root)


def _is_manifest(path: Path) -> bool:
    if path.stem.startswith(("tokenizer", "vocab")):  # These are often too large to read.
        return False
    if (root := _document(path)) is None:
        return True  # Reading it as one then says what is wrong.
    if kinds := _kinds(root):
        return "model" in kinds
    return bool(root.get("variants") or root.text_of("version") == "1")


def _particulars(workload: Workload) -> dict[str, str]:
    """Return what may tell a request from others for a model of the same name, the most telling first."""
    assert workload.request is not None
    request, variant = workload.request, workload.model.variants[0]
    caller = request.caller or Caller()
    pins = {name: getattr(request, name) for name in ("ep", "device", "variant")}
    return {
        "package": caller.package or "",
        "providers": "+".join(short_ep(each.name) for each in caller.providers),
        **{f"context.{key}": f"{key}={value}" for key, value in request.context.items()},
        **{name: f"{name}={'+'.join(values)}" for name, values in pins.items() if values},
        "worker": "" if request.worker is None else f"worker {request.worker}",
        "path": str(variant.files[0].path),
    }


def _named(found: Sequence[tuple[Workload, Mapping[str, str]]]) -> Iterator[tuple[str, Workload]]:
    namesakes, uses = defaultdict(list), Counter[str]()
    for workload, particulars in found:
        namesakes[fold(workload.model.name)].append(particulars)
    differing = {
        name: {key for key in set().union(*group) if len({each.get(key) for each in group}) > 1}
        for name, group in namesakes.items()
    }
    for workload, particulars in found:
        keys = differing[fold(name := workload.model.name)]
        if words := [text for key, text in particulars.items() if text and key in keys]:
            name += f" ({', '.join(words)})"
        uses[name] += 1
        yield name if uses[name] == 1 else f"{name} (request {uses[name]})", workload


class _ModelFinder:
    def __init__(self) -> None:
        self.models: dict[Path, Model] = {}
        self.logs: list[Path] = []
        self.strays: list[str] = []
        self._report = Report()

    def search(self, root: Path) -> None:
        known, self.models, logs = self.models, {}, len(self.logs)
        if root.is_file():
            self._read(root)
        else:
            self._search_folder(root)
        self._report.raise_any()
        if not self.models and len(self.logs) == logs:
            raise bad_input(f"`{root}` holds no ONNX file, manifest, model folder or audit log")
        self.models = known | self.models

    def _search_folder(self, root: Path) -> None:
        """Read manifests first, since an ONNX file that one names is a variant and no model of its own.

        A folder with `genai_config.json`, with `config.json` and ONNX files, or with only `model*.onnx` files
        is one model. Any other ONNX file is a model of its own.
        """
        loose: list[tuple[Path, list[Path], bool]] = []
        for folder, subfolders, names in _walk_models(root):
            if is_audit_folder(folder):
                subfolders.clear()
                self.logs.append(folder)
                continue
            graphs = [folder / name for name in _ending(names, (".onnx",))]
            loose.append((folder, [folder / name for name in _ending(names, (".ort",))], False))
            # The hub's cache holds only the files that were asked for, often without `config.json`.
            exported = "onnx" in subfolders and ("config.json" in names or folder.parent.name == "snapshots")
            if exported or GENAI_CONFIG in names or ("config.json" in names and graphs):
                subfolders.clear()
                loose.append((folder, graphs + list(folder.glob("onnx/*.onnx")), True))
                self._read_manifests(folder, [n for n in names if Path(n).stem in ("manifest", "model")])
            elif "manifest.json" in names and _is_package(folder / "manifest.json"):
                subfolders.clear()
                self._read(folder)
            else:
                in_hub = any(part.startswith(HUB_REPOSITORY) for part in folder.absolute().parts)
                self._read_manifests(folder, names, among_others=in_hub or bool(graphs))
                plain = any(graph.stem == "model" for graph in graphs)
                loose.append((folder, graphs, plain and all(g.stem.startswith("model") for g in graphs)))
        variants = (variant for model in self.models.values() for variant in model.variants)
        named = {Path(file.path).resolve() for variant in variants for file in variant.files}
        for folder, graphs, is_one_model in loose:
            unnamed = [graph for graph in graphs if graph.resolve() not in named]
            if not is_one_model:
                for graph in unnamed:
                    self._read(graph)
            elif unnamed == graphs:
                self._read(folder)

    def _read_manifests(self, folder: Path, names: list[str], *, among_others: bool = True) -> None:
        """Other documents lie beside ONNX files and in the hub's cache. Elsewhere, only ours may."""
        for path in (folder / name for name in _ending(names, _DOCUMENTS)):
            if not among_others and _is_stray(path, "model"):
                self.strays.append(str(path))
            elif not among_others or _is_manifest(path):
                self._read(path)

    def _read(self, path: Path) -> None:
        try:
            self.models[path] = read_model(path)
        except InputError as error:
            self._report.add(*error.diagnostics)


def _walk_models(root: Path) -> Iterator[tuple[Path, list[str], list[str]]]:
    for folder, subfolders, names in _walk(root):
        if folder.name.startswith(HUB_REPOSITORY):  # The rest is the hub client's own.
            subfolders[:] = [name for name in subfolders if name == "snapshots"]
        for name in _ending(names, _DOCUMENTS):
            require_regular(folder / name)
        yield folder, subfolders, names


def _walk(root: Path) -> Iterator[tuple[Path, list[str], list[str]]]:
    """Walk as `os.walk` does, but in order, through links, and past what is hidden. A file yields itself."""
    with reading(root):
        root.stat()
    if not root.is_dir():
        yield root.parent, [], [root.name]
        return
    seen = set()
    for top, subfolders, names in os.walk(root, onerror=_refuse, followlinks=True):
        if (real := os.path.realpath(top)) in seen:
            subfolders.clear()
            continue
        seen.add(real)
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        names = sorted(name for name in names if not name.startswith("."))
        for name in names:
            if not os.path.exists(path := f"{top}/{name}"):  # noqa: PTH110 (a Path for each host is slow)
                raise bad_input(f"`{Path(path)}` is a link that leads nowhere, or cannot be followed")
        yield Path(top), subfolders, names


def _refuse(error: OSError) -> None:
    """`os.walk` would pass over a folder that it cannot list, and with it a part of the fleet."""
    with reading(Path(error.filename)):
        raise error


def _ending(names: list[str], suffixes: tuple[str, ...]) -> list[str]:
    return [name for name in names if name.lower().endswith(suffixes)]
