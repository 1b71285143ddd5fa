"""Turn test files into cases that are ready to judge, and report every mistake in one pass."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from ...api.models import load_as_opened
from ...engine.catalog import UNLISTED, Ep
from ...engine.errors import InputError, bad_input
from ...engine.inventory import Inventory
from ...engine.kinds import ep_key
from ...engine.model import Model
from ...engine.policy import Decision, Policy
from ...engine.request import read_context
from ...engine.rules import BUILTIN
from ...engine.settings import DISABLED_OPTIMIZERS
from ...language.documents import Node, Report, blaming, read_document
from ...language.inventories import parse_inventory, read_inventory
from ...language.loader import Parsed, parse_policy
from ...language.option_rules import OptionsParser
from ...language.sources import TEST_SUFFIXES, beside
from ...language.specs import is_kind, validate
from ...language.vocabulary import Vocabulary
from ...models.manifests import parse_manifest
from ...models.paths import is_folder
from ...models.reader import read_model
from ...models.supply import with_variants
from ...storage.files import reading
from .expectations import Expectation, read_expectations
from .names import CANDIDATE_KEYS, KnownNames
from .spec import CaseSpec, SuiteSpec

T = TypeVar("T")


class Case(NamedTuple):
    """A case has a decision for each machine. Machines have names only if they come from a folder."""

    name: str
    file: str
    line: int
    decisions: Mapping[str, Decision]
    expectations: Sequence[Expectation]


def read_cases(paths: Sequence[Path], sources: Sequence[str] = ()) -> list[Case]:
    """Return the cases of these files, and of the test files anywhere below these folders.

    If `sources` name a policy, it replaces each file's own, which is then not read.
    """
    reader = _CaseReader(_policy(*sources) if sources else None)
    cases: list[Case] = []
    for file in dict.fromkeys(chain.from_iterable(map(_test_files, paths))):
        try:
            cases += reader.file(file)
        except InputError as error:
            reader.report.add(*error.diagnostics)
    reader.report.raise_any()
    return cases


def _test_files(path: Path) -> list[Path]:
    if not is_folder(path):
        return [path]
    files = list(_files_below(path, TEST_SUFFIXES, set()))
    if not files:
        raise bad_input(f"the folder `{path}` holds no test files", "test files end in `.test.yaml`")
    return files


def _files_below(folder: Path, suffixes: tuple[str, ...], seen: set[Path]) -> Iterator[Path]:
    """List files, following links. An unreadable folder is an error, as it may hold a failing test."""
    with reading(folder):
        if (real := folder.resolve()) in seen:
            return
        seen.add(real)
        with os.scandir(folder) as listing:
            entries = sorted((each.is_dir(), each.name) for each in listing if not each.name.startswith("."))
    for holds_more, name in entries:
        if holds_more:
            yield from _files_below(folder / name, suffixes, seen)
        elif name.lower().endswith(suffixes):
            yield folder / name


class _CaseReader:
    """Read each policy, inventory and model once, however many cases name it."""

    def __init__(self, replacement: tuple[Parsed, Policy] | None) -> None:
        self.report, self._replacement = Report(), replacement
        self._policy, self._machines = cache(_policy), cache(_machines)
        self._model, self._opened = cache(read_model), cache(load_as_opened)

    def file(self, path: Path) -> Iterator[Case]:
        root = read_document(path, self.report).root
        if not is_kind(root, "test", "a test file") or (spec := validate(SuiteSpec, root)) is None:
            return
        sources = [name if name.startswith(BUILTIN) else str(beside(path, name)) for name in spec.policy]
        with blaming(root.at("policy")):
            if not sources:
                raise bad_input("`policy` is empty")
            parsed, policy = self._replacement or self._policy(*sources)
        if not root.flawless:
            return
        for node, case in zip(root.at("cases").each(), spec.cases, strict=True):
            machines = _input(node.at("inventory"), path, self._machines, _inline_machine)
            read: Callable[[Path], Model] = self._model if case.caller is None else self._opened
            model = _input(node.at("model"), path, read, lambda inline: parse_manifest(inline, path.parent))
            if machines is not None and model is not None:
                known = KnownNames(parsed, list(machines.values()), model.variants, path.parent)
                yield from _case(node, case, policy, machines, model, known)


def _policy(*sources: str) -> tuple[Parsed, Policy]:
    """Load a policy without `ORTPOLICY_CONTEXT`, so that a test passes or fails everywhere alike."""
    parsed = parse_policy(sources)
    return parsed, Policy(parsed.ruleset)


def _machines(path: Path) -> dict[str, Inventory]:
    if not is_folder(path):
        return {"": read_inventory(path)}
    if not (files := list(_files_below(path, (".json", ".yaml", ".yml"), set()))):
        help = "save one with `ortpolicy devices --json`"
        raise bad_input(f"the folder `{path}` holds no inventories", help)
    return {file.relative_to(path).as_posix(): read_inventory(file) for file in files}


def _inline_machine(node: Node) -> dict[str, Inventory] | None:
    return {"": inventory} if (inventory := parse_inventory(node)) else None


def _input(node: Node, file: Path, read: Callable[[Path], T], parse: Callable[[Node], T | None]) -> T | None:
    with blaming(node):
        if node.scalar:
            return read(beside(file, node.text))
        return parse(Node(node.document, node.route, {"version": "1", **node.value}))
    return None


def _case(
    node: Node, spec: CaseSpec, policy: Policy, hosts: dict[str, Inventory], model: Model, known: KnownNames
) -> Iterator[Case]:
    for name, value in (spec.context or {}).items():
        with blaming(node.at("context").at(name), key=True):
            read_context({name: value}, known.policy.ruleset.context)
    request: dict[str, Any] = spec.model_dump(include={"context", "worker", "workers"})
    models = dict.fromkeys(hosts, model)
    if spec.caller is not None:
        request["caller"] = _caller(node.at("caller"), known)
        with blaming(node):
            if node.flawless:
                models = {name: with_variants(policy, each, model, **request) for name, each in hosts.items()}
        known = replace(known, variants=[variant for each in models.values() for variant in each.variants])
    expectations = read_expectations(node.at("expect"), known)
    for key in CANDIDATE_KEYS:
        for pin in node.at(key).each():
            known.read(key, pin)
    request |= spec.model_dump(include=set(CANDIDATE_KEYS))
    if node.flawless:
        with blaming(node):
            decisions = {name: policy.decide(each, models[name], **request) for name, each in hosts.items()}
            yield Case(spec.name, node.document.name, node.line, decisions, expectations)


def _caller(node: Node, known: KnownNames) -> dict[str, Any]:
    """Read a `caller`, which is written as in a rule, into what a program would give `Policy.decide`."""
    return {
        "package": node.text_of("package"),
        "providers": [_provider(each, known) for each in node.at("providers").each()],
        "session": _session(node, known),
        "config": {key: _spelt(child.value, UNLISTED) for key, child in node.at("config").items()},
    }


def _provider(node: Node, known: KnownNames) -> dict[str, Any]:
    name = node if node.scalar else node.at("name")
    catalog = known.policy.ruleset.catalog
    is_group = ep_key(name.text) in catalog.group_keys
    ep = catalog.find(name.text if is_group else known.read("ep", name)) or UNLISTED
    for device in node.at("devices").each():
        known.read("device", device)
    return {
        "name": ep.name or name.text.strip(),
        "options": {key: _spelt(child.value, ep) for key, child in node.at("options").items()},
        "devices": [device.text.strip() for device in node.at("devices").each()],
    }


def _spelt(value: Any, ep: Ep) -> str:
    if isinstance(value, bool):
        return ep.booleans[not value]
    return value if isinstance(value, str) else json.dumps(value)


def _session(caller: Node, known: KnownNames) -> dict[str, Any]:
    ruleset = known.policy.ruleset
    parser = OptionsParser(Vocabulary(ruleset.context, ruleset.catalog), str(known.folder.absolute()))
    rule = Node(caller.document, caller.route, {"session": caller.at("session").value})
    session: dict[str, Any] = {}
    for setting in (each for each in parser.settings(rule) if each.value is not None):
        _, field, *inner = setting.key
        if field == DISABLED_OPTIMIZERS:
            session.setdefault(field, []).extend(inner)
        elif inner:
            session.setdefault(field, {})[inner[0]] = setting.value
        else:
            session[field] = setting.value
    return session
