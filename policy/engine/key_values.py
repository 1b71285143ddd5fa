"""Read variants in the form of the plugin ABI's `SelectBestModelCandidate`, one flat map each."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from .errors import Diagnostic, InputError, bad_input
from .model import COMPATIBILITY_KEY, COUNT_KEY, Model, ModelFile, Variant


def from_key_values(candidates: Sequence[Mapping[str, str]]) -> Model:
    """Return a model with a variant for each candidate, named by its index."""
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
    if COUNT_KEY not in metadata:
        if COMPATIBILITY_KEY not in metadata:
            help = f"give it, or `{COUNT_KEY}` and `<i>.{COMPATIBILITY_KEY}` for each sub-model"
            raise bad_input(f"lacks `{COMPATIBILITY_KEY}`", help)
        file = ModelFile("", compatibility_info=metadata.pop(COMPATIBILITY_KEY))
        return Variant(name, (file,), metadata=metadata)

    count = metadata.pop(COUNT_KEY).strip()
    if not (count.isdecimal() and len(count) < 5 and int(count) > 0):
        raise bad_input(f"has `{COUNT_KEY}` `{count}`, which is no count of sub-models")
    numbered: dict[str, dict[str, str]] = {str(index): {} for index in range(int(count))}
    for key in list(metadata):
        index, dot, rest = key.partition(".")
        if dot and index.isdecimal():
            if index not in numbered:
                raise bad_input(f"has `{key}`, but `{COUNT_KEY}` is {count}", "sub-models count from 0")
            numbered[index][rest] = metadata.pop(key)
    files = []
    for index, own in numbered.items():
        if COMPATIBILITY_KEY not in own:
            raise bad_input(f"lacks `{index}.{COMPATIBILITY_KEY}`, though `{COUNT_KEY}` is {count}")
        # Without a role, a sub-model's keys stay apart from the others' under its number.
        role, info = own.pop("role", index), own.pop(COMPATIBILITY_KEY)
        files.append(ModelFile("", role, compatibility_info=info, metadata=own))
    return Variant(name, tuple(files), metadata=metadata)
