"""Variants in the form of the plugin ABI's `SelectBestModelCandidate`: one flat map each."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from .errors import Diagnostic, InputError, bad_input
from .model import Model, ModelFile, Variant

_INFO = "ep_compatibility_info"
_COUNT = "num_models"


def to_key_values(variant: Variant) -> dict[str, str]:
    first, *others = variant.files
    if not others and first.role is None:
        return {**first.metadata, **variant.metadata, _INFO: first.compatibility_info or ""}
    pairs = {**variant.metadata, _COUNT: str(len(variant.files))}
    for index, file in enumerate(variant.files):
        own = {**file.metadata, _INFO: file.compatibility_info or ""}
        if file.role is not None:
            own["role"] = file.role
        pairs |= {f"{index}.{key}": value for key, value in own.items()}
    return pairs


def from_key_values(candidates: Sequence[Mapping[str, str]]) -> Model:
    """A model with a variant for each candidate, named by its index."""
    variants, mistakes = [], []
    for index, pairs in enumerate(candidates):
        try:
            variants.append(_variant(str(index), pairs))
        except InputError as error:
            mistakes += [Diagnostic(f"candidate {index} {d.message}", d.help) for d in error.diagnostics]
    if mistakes:
        raise InputError(*mistakes)
    return Model("candidates", tuple(variants))


def _variant(name: str, pairs: Mapping[str, str]) -> Variant:
    if not isinstance(pairs, Mapping) or not all(isinstance(t, str) for pair in pairs.items() for t in pair):
        raise bad_input("is not a map of text to text")
    metadata = dict(pairs)
    if _COUNT not in metadata:
        if _INFO not in metadata:
            raise bad_input(
                f"lacks `{_INFO}`", f"give it, or `{_COUNT}` and `<i>.{_INFO}` for each sub-model"
            )
        return Variant(name, (ModelFile("", compatibility_info=metadata.pop(_INFO)),), metadata=metadata)

    count = metadata.pop(_COUNT).strip()
    if not (count.isdecimal() and len(count) < 5 and int(count) > 0):
        raise bad_input(f"has `{_COUNT}` `{count}`, which is no count of sub-models")
    numbered: dict[str, dict[str, str]] = {str(index): {} for index in range(int(count))}
    for key in list(metadata):
        index, dot, rest = key.partition(".")
        if dot and index.isdecimal():
            if index not in numbered:
                raise bad_input(f"has `{key}`, but `{_COUNT}` is {count}", "sub-models count from 0")
            numbered[index][rest] = metadata.pop(key)
    files = []
    for index, own in numbered.items():
        if _INFO not in own:
            raise bad_input(f"lacks `{index}.{_INFO}`, though `{_COUNT}` is {count}")
        # Without a role, a sub-model's keys stay apart from the others' under its number.
        role, info = own.pop("role", index), own.pop(_INFO)
        files.append(ModelFile("", role, compatibility_info=info, metadata=own))
    return Variant(name, tuple(files), metadata=metadata)
