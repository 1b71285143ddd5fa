"""A request is what a caller asks for: context, pins and workers."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from .catalog import CPU_EP, Catalog
from .conditions import Context
from .errors import bad_input, suggest
from .immutable import immutable
from .inventory import Inventory
from .kinds import fold
from .plain import from_plain

Pin = str | Iterable[str] | None
ContextValues = Mapping[str, str | int | bool | None]

NO_PIN = "auto"


@immutable
class AskedProvider:
    """A program asks for a provider in its `providers`, or by calling `add_provider_for_devices`."""

    name: str
    options: Mapping[str, str] = field(default_factory=dict)
    devices: tuple[str, ...] = ()  # These are the ids of those that it was added for.


@immutable
class Caller:
    """A caller is a program that builds its own session. Its options are written as a plan has them."""

    package: str | None = None
    providers: tuple[AskedProvider, ...] = ()
    session: Mapping[str, Any] = field(default_factory=dict)
    config: Mapping[str, str] = field(default_factory=dict)


@dataclass  # It is never changed or handed out, and this kind is the quickest to make.
class Request:
    """A request holds the keyword arguments of `Policy.decide`, checked and canonical."""

    context: Mapping[str, str | int | bool] = field(default_factory=dict)
    ep: tuple[str, ...] = ()
    device: tuple[str, ...] = ()
    variant: tuple[str, ...] = ()
    backend: str | None = None
    worker: int | None = None
    workers: int | None = None
    caller: Caller | None = None


def read_context(given: ContextValues, declared: Context) -> dict[str, Any]:
    values = {}
    for name, value in given.items():
        if (key := declared.get(folded := fold(str(name)))) is None:
            help = suggest(str(name), declared) or "declare it under `context:` in a rule file"
            raise bad_input(f"the policy declares no context key `{name}`", help)
        if value is None:
            continue
        try:
            parsed = key.read(str(value))
        except ValueError:
            raise bad_input(f"context `{name}` takes {key.kind.noun}, not `{value}`") from None
        if key.values:
            if (declared_value := key.spellings.get(fold(key.kind.show(parsed)))) is None:
                raise bad_input(f"context `{name}` cannot be `{value}`", suggest(str(value), key.values))
            parsed = key.read(declared_value)
        values[folded] = parsed
    return values


def read_pin(name: str, pin: Pin) -> tuple[str, ...]:
    if pin is None:
        return ()
    values = [pin] if isinstance(pin, str) or not isinstance(pin, Iterable) else list(pin)
    if not all(isinstance(value, str) for value in values):
        raise bad_input(f"`{name}` takes a name or a list of names, not `{pin!r}`")
    return tuple(sorted({fold(value) for value in values}))


def read_eps(pin: Pin, catalog: Catalog, *inventories: Inventory) -> tuple[str, ...]:
    """Return the keys of the EPs named. A name that neither catalog nor machine knows is a mistake."""
    known = {*catalog.by_key, *(target.ep for each in inventories for target in each._targets)}
    keys = sorted({catalog.key(name) for name in read_pin("ep", pin)})
    for key in keys:
        if key not in known:
            raise bad_input(f"unknown EP `{key}`", suggest(key, sorted(known)))
    return tuple(keys)


def read_backend(pin: str, catalog: Catalog) -> str | None:
    if fold(str(pin)) == NO_PIN:
        return None
    if (backend := catalog.backend(str(pin))) is None:
        raise bad_input(f"unknown backend `{pin}`", suggest(str(pin), catalog.backend_names))
    return backend


def read_caller(given: Mapping[str, Any], first_edition: bool = False) -> Caller:
    """Read the fields of `Caller`. A provider may be only its name, and none at all means the CPU EP."""
    with suppress(AttributeError, KeyError, TypeError):
        listed = given.get("providers") or (() if first_edition else (CPU_EP,))
        providers = [{"name": each} if isinstance(each, str) else each for each in listed]
        caller = from_plain(Caller, {**given, "providers": providers})
        texts = [caller.package or "", *caller.config.values(), *caller.session.keys()]
        texts += [text for each in caller.providers for text in (each.name, *each.options.values())]
        if not isinstance(listed, str) and all(isinstance(text, str) for text in texts):
            return caller
    help = "it may have `package`, a list of `providers`, `session` and `config`; options are text"
    raise bad_input(f"`caller` cannot be `{given!r}`", help)


def read_count(name: str, value: int, lowest: int) -> int:
    if not isinstance(value, int) or isinstance(value, bool) or value < lowest:
        raise bad_input(f"`{name}` takes a whole number from {lowest} up, not `{value!r}`")
    return value
