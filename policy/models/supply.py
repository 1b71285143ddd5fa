"""Give the one file that a program opened the variants that a `models` rule names.

Nothing that is wrong with those variants stops the program. It keeps its own file, and is told why.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..engine import limits
from ..engine.errors import InputError, bad_input
from ..engine.inventory import Inventory
from ..engine.kinds import fold
from ..engine.model import InMemory, Model, ModelFile, Supplied, Variant, as_opened, precision_bits
from ..engine.plain import frozen
from ..engine.plan import DEFAULT_VARIANT
from ..engine.policy import Decision, Policy, evaluation_of, ruleset_of
from ..engine.request import Caller
from ..engine.rules import SIBLINGS, Supply
from ..storage.cache import about_file
from .budget import Budget
from .file_names import cpu_metadata, siblings
from .integrity import verify
from .onnx_files import sha256_of
from .paths import below, inside, is_absolute, is_file
from .reader import read_model
from .variant_options import WEIGHTS_FOLDER
from .variants import complete

_HOME = "${folder}/"  # In a bundle, this stands for the folder of the rule file.


def with_variants(
    policy: Policy, inventory: Inventory, model: Model, *, keep: str | None = None, **request: Any
) -> Model:
    """Return the model as `run` would decide it: with the variants of the `models` rule that matches.

    Args:
        policy: Its first matching `models` rule applies. If none does, the model is the program's file alone.
        inventory: The machine, whose `host.*` facts the rules read.
        model: The file that a program opened, or an earlier result of this function, as an audit log has it.
            The variants that it has are kept if the rule names the same source, since its files may be
            on another host.
        keep: Why the program must keep its own file, if the request does not show that.
        request: The arguments of `Policy.decide`. Without a `caller`, no rule matches.
    """
    opened = as_opened(model)
    if not ruleset_of(policy).models:
        return opened
    evaluation = evaluation_of(policy.decide(inventory, opened, **request))
    if (matcher := evaluation.models_rule) is None or (supply := matcher.rule.supply) is None:
        return opened
    if model.supplied and model.supplied.source == supply.origin and supply.bundled is None:
        return model
    listed, problem = _listed(opened, supply)
    own, others = _split_off_own(opened.variants[0], listed.variants)
    keep = keep or _why_kept(evaluation.request.caller or Caller()) or _why_outdated(own, others)
    others = [replace(each, misfit=keep) for each in others] if keep else _fitted(own, others, model.variants)
    samples = tuple(below(Path(supply.folder), path) for path in supply.samples)
    variants = [replace(each, samples=samples + each.samples) for each in _uniquely_named([own, *others])]
    arch, version = opened.arch or listed.arch, opened.model_version or listed.model_version
    supplied = Supplied(opened, supply.origin, problem)
    return frozen(Model(opened.name, tuple(variants), arch, version, supplied=supplied))


def decide_as_run(policy: Policy, inventory: Inventory, model: Model, **request: Any) -> Decision:
    """Decide for a saved machine, after applying the policy's `models` rules."""
    return policy.decide(inventory, with_variants(policy, inventory, model, **request), **request)


def watched_paths(decision: Decision) -> list[str]:
    """List the files and folders whose change may give a decision's model other variants."""
    matcher = evaluation_of(decision).models_rule
    if matcher is None or (supply := matcher.rule.supply) is None or supply.source is None:
        return []
    paths = (file.path for variant in decision.model.variants for file in variant.files)
    files = [path for path in paths if not isinstance(path, InMemory)]
    source = [] if supply.source == SIBLINGS else [below(Path(supply.folder), supply.source)]
    return [*source, *files, *set(map(os.path.dirname, files))]


def read_supply(supply: Supply, *, lenient: bool = False) -> Model:
    """Read the manifest, package or folder that a rule names, unless a bundle has it. Raises InputError."""
    folder = Path(supply.folder)

    def located(text: str) -> str:
        return below(folder, text.removeprefix(_HOME)) if text.startswith(_HOME) else text

    if supply.bundled is not None:
        return _with_paths(supply.bundled, located)
    path = Path(below(folder, supply.source or ""))
    model = read_model(path, component=supply.component, lenient=lenient)
    if model.variants[0].files[0].path == str(path):  # One ONNX file has no name for its variant but its own.
        return replace(model, variants=(replace(model.variants[0], name=model.name),))
    return model


def portable(supply: Supply) -> Model:
    """Read a rule's variants for a bundle. If the rule's path is relative, theirs move with the bundle."""
    model = read_supply(supply)
    if is_absolute(supply.source or ""):
        return model

    def relative(text: str) -> str:
        with suppress(ValueError):  # It is on another drive.
            if Path(text).is_absolute():
                return _HOME + Path(os.path.relpath(text, supply.folder)).as_posix()
        return text

    return _with_paths(model, relative)


def _with_paths(model: Model, change: Callable[[str], str]) -> Model:
    def changed(options: Mapping[str, str]) -> dict[str, str]:
        return {name: change(value) for name, value in options.items()}

    variants = (
        replace(
            each,
            files=tuple(replace(file, path=change(file.path)) for file in each.files),
            samples=tuple(map(change, each.samples)),
            provider_options=changed(each.provider_options),
            config=changed(each.config),
        )
        for each in model.variants
    )
    return replace(model, variants=tuple(variants))


def _listed(opened: Model, supply: Supply) -> tuple[Model, str | None]:
    """Return the variants that a rule names, or none of them and the reason."""
    nothing = replace(opened, variants=())
    if supply.source is None:
        return nothing, None
    try:
        return _siblings(opened) if supply.source == SIBLINGS else read_supply(supply, lenient=True), None
    except InputError as error:
        return nothing, error.summary


def _siblings(opened: Model) -> Model:
    """Read the files beside the program's that have its role. One that cannot be read is a misfit."""
    from .folders import onnx_files

    (own,) = opened.variants
    if isinstance(own.files[0].path, InMemory):
        return replace(opened, variants=())
    if not _is_here(own):
        raise bad_input(f"`{own.files[0].path}` is not on this machine, or has changed")
    path, budget = Path(own.files[0].path), Budget()
    if len(names := siblings(path, onnx_files(path.parent))) > limits.VARIANTS:
        raise bad_input(f"`{path.parent}` has more of them than the limit of {limits.VARIANTS:,}")
    own_name = names.pop(path)
    variants = [replace(own, name=own_name) if own.name == DEFAULT_VARIANT else own]
    for file, name in names.items():
        variant = Variant(name, (ModelFile(str(file)),), metadata=cpu_metadata(name))
        variants.append(complete(variant, budget, lenient=True))
    variants.sort(key=lambda each: (each.files != own.files, -precision_bits(each.precision)))
    return replace(opened, variants=tuple(variants))


def _split_off_own(own: Variant, listed: Sequence[Variant]) -> tuple[Variant, list[Variant]]:
    """Part the program's file from the others. If it is listed, it takes its name and details from there."""

    def is_own(variant: Variant) -> bool:
        # A package may list one file for several EPs, each time with other options.
        special = variant.device_type or variant.provider_options or variant.session
        plain = not special and variant.ep in (None, own.ep) and variant.config in ({}, own.config)
        same = [file.sha256 for file in variant.files] == [own.files[0].sha256]
        return plain and same and variant.digest in (None, own.digest)

    if twin := next(filter(is_own, listed), None):
        details = {name: getattr(twin, name) for name in ("name", "memory", "metadata", "samples")}
        own = replace(own, precision=own.precision or twin.precision, **details)
    return own, [variant for variant in listed if not is_own(variant)]


def _uniquely_named(variants: Sequence[Variant]) -> list[Variant]:
    named: dict[str, Variant] = {}
    for variant in variants:
        name = variant.name
        while fold(name) in named:
            name += "+"
        named[fold(name)] = replace(variant, name=name)
    return list(named.values())


def _why_kept(caller: Caller) -> str | None:
    """Say why the program's own options tie it to its own file, if they do."""
    if WEIGHTS_FOLDER in caller.config:
        return "the program says where its own file's weights are"
    if caller.session.get("optimized_model_filepath") or caller.config.get("ep.context_enable") == "1":
        return "the program saves the graph of its own file"
    return None


def _why_outdated(own: Variant, others: Sequence[Variant]) -> str | None:
    """Notice a manifest that has another hash for the program's own path. Its variants are of that model."""
    (file,) = own.files
    listed = (each for variant in others for each in variant.files if each.sha256 not in (None, file.sha256))
    if not isinstance(file.path, InMemory) and any(
        inside(Path(each.path), Path(file.path)) for each in listed
    ):
        return "the program's file has changed since this variant was listed beside it"
    return None


def _fitted(own: Variant, others: Sequence[Variant], recorded: Sequence[Variant]) -> list[Variant]:
    """Mark the variants that do not fit. For another host's file, only that host's record can tell."""
    if _is_here(own):
        return [_as_found(own, each) for each in others]
    misfits = {each.digest: each.misfit for each in recorded}
    return [replace(each, misfit=each.misfit or misfits.get(each.digest)) for each in others]


def _as_found(own: Variant, other: Variant) -> Variant:
    """Describe a variant as it lies here. A bundle that was made without its files lacks their facts."""
    if misfit := other.misfit or _misfit(own, other):
        return replace(other, misfit=misfit, present=_exists(other))
    return other if other.present else complete(replace(other, present=None), Budget(), lenient=True)


def _misfit(own: Variant, other: Variant) -> str | None:
    from .interfaces import difference, read_interface

    if len(other.files) > 1:
        return "it has several sub-models, and the rule names no `component`"
    if not _exists(other):
        return "its file is not on this machine"
    try:
        verify(other)
        if _outlived_its_source(own, other):
            return "the program's file has changed and this one has not; make it again, or touch it"
        mine, theirs = (read_interface(each.files[0].path) for each in (own, other))
    except InputError as error:
        return error.summary
    if mine is None or theirs is None:
        return "the inputs and outputs of the two cannot be compared"
    return difference(mine, theirs)


def _outlived_its_source(own: Variant, other: Variant) -> bool:
    """Return whether this host has seen the unchanged variant stand in for an earlier model at that path.

    Nothing in a file names its source. Times do not tell either, since downloads end in any order.
    """
    if isinstance(path := own.files[0].path, InMemory):
        return False
    question = f"stands in for {os.path.normpath(path)}"
    return bool(about_file(Path(other.files[0].path), question, lambda: own.digest) != own.digest)


def _exists(variant: Variant) -> bool:
    return all(is_file(file.path) for file in variant.files)


def _is_here(own: Variant) -> bool:
    (file,) = own.files
    with suppress(InputError):
        return (isinstance(file.path, InMemory) or is_file(file.path)) and sha256_of(file.path) == file.sha256
    return False
