"""Follow includes, to find which rule files make up a policy, and in what order."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

from ..engine import limits
from ..engine.errors import Diagnostic, InputError, bad_input
from ..engine.model import Model
from ..engine.rules import BUILTIN
from .bundles import SUFFIX, Bundle, SourceText, TableText, is_bundle, open_bundle, size_limit
from .documents import Document, Node, Report, blaming
from .places import ExpandedSize
from .policy_spec import PolicySpec
from .sources import FilesRead, beside, builtin_path, packaged
from .specs import is_kind, validate

_CATALOG = f"{BUILTIN}catalog/"
_FULL_FILES = 5  # All of a policy's files may expand to as much as this many could.


class RuleFile(NamedTuple):
    root: Node
    folder: str  # The paths that it names start here.
    table: Callable[[str], TableText]  # This reads a table, given a rule's name for it.
    bundled: Mapping[str, Model] = {}  # A bundle has the variants of each `models` rule, by its id.


class Includes:
    """Read the files. One that is reached twice counts where it comes last, so defaults stay last."""

    def __init__(self, inputs: FilesRead, report: Report) -> None:
        self.complete = True  # If a file was unreadable, what it declares is unknown.
        self._inputs, self._report = inputs, report
        self._seen: set[str] = set()
        self._open: dict[str, str] = {}  # This is the chain of includes that is being read.
        self._size = ExpandedSize()
        self._backwards: list[RuleFile] = []
        self._catalog: list[RuleFile] = []  # A bundle brings its own.

    def files(self, sources: Sequence[str]) -> list[RuleFile]:
        # Walking backwards, a file's first visit is where it comes last, and no file is walked twice.
        for source in reversed(sources):
            try:
                self._follow(source, Path(source))
            except InputError as error:
                self._report.add(*error.diagnostics)
        return self._backwards[::-1] + (self._catalog or self._installed_catalog())

    def _installed_catalog(self) -> list[RuleFile]:
        files = []
        for path in self._inputs.folder(packaged("rules") / "catalog"):
            root = self._validated(_CATALOG + path.stem, self._inputs.text(path, limits.DOCUMENT_BYTES))
            files += [self._on_disk(path, root)] if root else []
        return files

    def _follow(self, source: str, path: Path) -> None:
        try:
            if not source.strip():  # As a path, it would be the working directory.
                help = "is a variable not set? For this folder, write `.`"
                raise bad_input("the policy's name is empty", help)
            if source.startswith(BUILTIN):
                self._read(builtin_path(source), source)
            elif self._inputs.snapshot.is_folder(path):
                self._follow_folder(path)
            else:
                self._read(path)
        except InputError:
            self.complete = False
            raise

    def _follow_folder(self, folder: Path) -> None:
        if not (paths := self._inputs.folder(folder)):
            help = "rule files end in `.yaml` or `.yml`"
            if bundles := self._inputs.snapshot.names(folder, lambda name: name.endswith(SUFFIX)):
                help = f"name the bundle itself: `{folder / bundles[0]}`"
            raise bad_input(f"the folder `{folder}` holds no rule files", help)
        mistakes: list[Diagnostic] = []
        for path in reversed(paths):
            try:
                self._read(path)
            except InputError as error:
                mistakes += error.diagnostics
        if mistakes:
            raise InputError(*mistakes)

    def _read(self, path: Path, builtin: str | None = None) -> None:
        name = builtin or (f"./{path}" if str(path).startswith(BUILTIN) else str(path))
        text = self._inputs.text(path, size_limit(path))
        identity = builtin or os.path.normcase(self._inputs.snapshot.resolve(path))
        if identity in self._open:
            chain = [*self._open.values(), name][list(self._open).index(identity) :]
            raise bad_input(f"the includes form a cycle: {' -> '.join(chain)}")
        if not self._is_new(identity):
            return
        if len(self._open) >= limits.INCLUDE_DEPTH:
            raise bad_input(f"the includes nest deeper than the limit of {limits.INCLUDE_DEPTH}")
        if is_bundle(path, text):
            self._unpack(open_bundle(path, text).bundle)
        elif root := self._validated(name, text):
            self._open[identity] = name
            for include in reversed(list(root.at("include").each())):
                with blaming(include):
                    self._follow(include.text.strip(), beside(path, include.text))
            del self._open[identity]
            self._backwards.append(self._on_disk(path, root))

    def _unpack(self, bundle: Bundle) -> None:
        catalog: list[RuleFile] = []
        supplies = {rule.id: rule.supply for rule in bundle.ruleset.models}
        models = {id: supply.bundled for id, supply in supplies.items() if supply and supply.bundled}
        for source in reversed(bundle.files):
            in_catalog = source.name.startswith(_CATALOG)
            identity = source.name if source.name.startswith(BUILTIN) else f"{source.name}\0{source.text}"
            if (in_catalog or self._is_new(identity)) and (root := self._validated(source.name, source.text)):
                file = RuleFile(root, source.folder, partial(_bundled_table, source), models)
                (catalog if in_catalog else self._backwards).append(file)
        self._catalog = self._catalog or catalog[::-1]

    def _is_new(self, identity: str) -> bool:
        if identity in self._seen:
            return False
        self._seen.add(identity)
        if len(self._seen) > limits.RULE_FILES:
            raise bad_input(f"the policy passes the limit of {limits.RULE_FILES:,} files")
        return True

    def _validated(self, name: str, text: str) -> Node | None:
        if name.startswith(BUILTIN):
            document = _builtin(name, text).reporting_to(self._report)
        elif excess := self._size.excess(_FULL_FILES):
            raise bad_input(f"with their aliases expanded, the policy's files pass the limit of {excess}")
        else:
            document = Document(name, text, self._report, json_first=False)  # Every rule needs its line.
            self._size.add(document.size.values, document.size.characters)
        if not is_kind(document.root, "policy", "a rule file"):
            self.complete = False
            return None
        validate(PolicySpec, document.root)
        return document.root

    def _on_disk(self, path: Path, root: Node) -> RuleFile:
        def table(name: str) -> TableText:
            found = beside(path, name)
            return TableText(str(found), self._inputs.text(found, limits.TABLE_BYTES))

        return RuleFile(root, str(path.absolute().parent), table)


def _bundled_table(source: SourceText, name: str) -> TableText:
    if name not in source.tables:
        raise bad_input(f"the bundle lacks the table `{name}`", "make it again")
    return source.tables[name]


@lru_cache(maxsize=64)
def _builtin(name: str, text: str) -> Document:
    """Parse a built-in file once. Every policy has the catalog in it, and parsing is most of a load."""
    report = Report()
    document = Document(name, text, report)
    report.raise_any()
    return document
