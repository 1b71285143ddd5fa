"""Merge the `options` rules for one EP of a plan, and fill in their templates."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from .caller import CALLER, leaves_device_to_ep, offers, option_settings, steered_to
from .candidates import Candidate, umbrella_choice
from .catalog import Address
from .evaluator import Evaluator
from .inventory import Inventory
from .kinds import fold, parse_size, short_ep, show_boolean
from .request import Caller
from .settings import Key, Offer
from .templates import CACHE_DIR, MissingFactError

_PLAIN_NAME = re.compile(r"(?!\.+\Z)[A-Za-z0-9._+-]+")
_ABSOLUTE = re.compile(r"[/\\]|[A-Za-z]:")
_NOT_COMPILED = frozenset({"guard", "probe", "run_options"})  # These change nothing that an EP compiles.
_THREADS = "session", "intra_op_num_threads"
_AFFINITIES = "config", "session.intra_op_thread_affinities"


class PlanInputs(NamedTuple):
    """A plan depends on its own candidate and on these inputs, and on nothing else."""

    evaluator: Evaluator
    inventory: Inventory
    candidates: Sequence[Candidate]
    caller: Caller | None
    cache_root: str | None


class EpSettings:
    """Each EP of a plan gets the settings of every `options` rule that matches it."""

    def __init__(self, candidate: Candidate, inputs: PlanInputs) -> None:
        evaluator, inventory, self._candidates, caller, self._cache_root = inputs
        self.candidate, self._host = candidate, inventory.host
        self.ep = evaluator.catalog.entry(candidate.target.ep)
        self.form = self.ep.form(candidate.target.entry.plugin)
        self._first_edition = evaluator.first_edition
        self._address = self.form.address.option if self.form.address else None
        self.primary: bool = candidate.facts["ep.primary"]
        self.left_out: dict[Key, str] = {}  # Each setting has its reason.
        self.config: dict[str, str] = {}  # These look like provider options, but are config entries.
        self.cache_dir: str | None = None  # It is None until a setting uses it.
        self.merge = evaluator.about(candidate.target).options(candidate.facts)
        self.picks_own_device = False  # If so, the EP is attached by name and chooses its own device.
        if caller is not None:
            target, catalog = candidate.target, evaluator.catalog
            own = offers(caller, target, candidate.facts, catalog)
            self.merge = self.merge.with_program([each for each in own if not self._is_cut(each, own)])
            if "caller.rank" in candidate.facts and leaves_device_to_ep(caller, target, catalog):
                self.picks_own_device = not self._must_avoid_a_device()
        self.chosen = self.merge.chosen
        self.other_devices = self._other_devices()
        self.group_name = None if _by_name(candidate) else self.ep.group_name
        self.values = self._expanded()

    def use_cache(self) -> str:
        """Return `${cache_dir}`, which is named by all that can make a compiled model stale."""
        if self._cache_root is None:
            raise MissingFactError("the host has no cache folder (the inventory's `host.cache_root`)")
        if self.cache_dir is None:
            candidate = self.candidate
            if self._first_edition:
                content = candidate.variant_facts.content
                settings = self.merge.digest(_NOT_COMPILED - {"probe"}, masked=False)
            else:
                content = candidate.variant_facts.masked_content
                settings = self.merge.digest(_NOT_COMPILED | self.form.pointers, masked=True)
            parts = content, candidate.target.toolchain, candidate.backend, settings
            name = hashlib.sha256(ascii((*parts, *self._companions())).encode()).hexdigest()[:32]
            separator = "\\" if self._host.os == "windows" else "/"
            self.cache_dir = self._cache_root.rstrip("/\\") + separator + name
        return self.cache_dir

    def provider_options(self, threads: int | None = None) -> dict[str, str]:
        """Return the options as the EP takes them.

        The address and backend outrank rules, and rules the variant.

        An EP with a thread pool of its own is told the session's limit of `threads`.
        """
        given, form = self._given(threads), self.form
        options, fixed = {}, self._fixed(given)
        for name, value in given.items():
            if name in form.options and (key := form.options[name].config):
                self.config[key] = str(int(fold(str(value)) in ("true", "1")))
            elif name in form.steering and self._steers_to_a_denied_device(name, value):
                self.left_out["provider_options", name] = "it would send the EP to a device that is denied"
            elif name not in fixed and name != self._address:
                options[name] = self._spelt(name, value)
            elif not self._was_heeded(name, value):
                self.left_out["provider_options", name] = "the chosen device and backend set it"
        return options | fixed

    def folders(self, options: Mapping[str, str]) -> list[str]:
        """Return `${cache_dir}`, and the folders in it that the EP is told of."""
        cache_dir, known = self.use_cache(), self.form.options
        inside = [name for name, value in options.items() if value.startswith(cache_dir) and name in known]
        return [cache_dir, *[options[name] for name in inside if known[name].type == "folder"]]

    def section(self, name: str, own: Mapping[str, str]) -> dict[str, Any]:
        """Return a section's values, over those that the variant brings where no rule has spoken."""
        values: dict[str, Any] = self.values.get(name, {})
        if not own or (name,) in self.chosen:
            return values
        return {key: value for key, value in own.items() if (name, key) not in self.chosen} | values

    def _given(self, threads: int | None) -> dict[str, Any]:
        """Return the rules' provider options. The variant's own and the thread limit fill their gaps."""
        own = self.candidate.variant.provider_options if self.primary else {}
        given = self.values.get("provider_options", {})
        if not (own or (threads and self.form.threads)):
            return dict(given)
        defaults = [(setting.key[1:], setting.value) for setting in option_settings(own, self.form)]
        as_written = _filled({}, defaults)
        # OpenVINO's wheel has a second option for its threads, which ours would outrank.
        if threads and self.form.threads and not any(name.endswith("_threads") for name in (*own, *given)):
            defaults.append((tuple(self.form.threads.split(".")), str(threads)))
        given = _filled(given, [(path, value) for path, value in defaults if self._is_free(path)])
        return given | {name: own[name] for name, value in as_written.items() if given.get(name) == value}

    def _fixed(self, given: Mapping[str, Any]) -> dict[str, str]:
        """Return the options that carry the device and the backend."""
        candidate, umbrella = self.candidate, self.ep.backends
        fixed = dict(candidate.target.entry.options)
        if umbrella is not None and candidate.backend is not None:
            fixed[umbrella.option] = umbrella.choices[candidate.backend].value
        if (address := self.form.address) and "caller.rank" in candidate.facts:
            self._address_as_asked(address, fixed, given)
        if self.other_devices and _by_name(candidate) and address and address.several:
            words = (_word(address, each) for each in (candidate, *self.other_devices))
            fixed[address.option] = address.several.replace("{}", ",".join(dict.fromkeys(words)))
        return fixed

    def _address_as_asked(self, address: Address, fixed: dict[str, str], given: Mapping[str, Any]) -> None:
        """Address a device that the program asked for as the program did, where that is safe."""
        # The program's own spelling may be `AUTO:GPU,CPU`, which must not reach a device that is denied.
        if self._is_the_programs(option := address.option):
            if option not in fixed or not self._must_avoid_a_device():
                fixed[option] = given[option]
        elif self.picks_own_device or (
            not address.ordinal and any(map(self._is_the_programs, self.form.steering))
        ):
            fixed.pop(option, None)  # QNN refuses `backend_type` beside `backend_path`.

    def _alike(self) -> list[Candidate]:
        """Return the candidates of this EP and variant, on all of the EP's devices."""
        ep, variant = self.candidate.target.ep, self.candidate.variant_facts
        return [each for each in self._candidates if each.target.ep == ep and each.variant_facts is variant]

    def _steers_to_a_denied_device(self, name: str, value: Any) -> bool:
        target = steered_to({name: str(value)}, [each.target for each in self._alike()], self.form)
        return all(each.denied_by for each in self._alike() if each.target is target)

    def _must_avoid_a_device(self) -> bool:
        return any(each.removed for each in self._alike())

    def _is_cut(self, offer: Offer, programs: Sequence[Offer]) -> bool:
        """Return whether this is the program's count of threads, and it passes a built-in limit.

        With affinities, ONNX Runtime insists on one for each thread, so the count must then stand.
        """
        limit, cpus = self.merge.chosen.get(_THREADS), self.candidate.facts.get("host.cpus_per_worker")
        if offer.key != _THREADS or self._first_edition or not (limit and limit.rule.builtin and cpus):
            return False
        fits = offer.setting.value in range(1, cpus + 1)  # With 0, ONNX Runtime counts the machine's cores.
        return not fits and all(each.key != _AFFINITIES for each in programs)

    def _was_heeded(self, name: str, value: Any) -> bool:
        """Return whether an option that names a device or backend had its say in choosing the candidate."""
        if ("provider_options", name) in self.chosen:
            return self._is_the_programs(name)
        umbrella = self.ep.backends
        named = umbrella and name == umbrella.option and umbrella_choice(umbrella, value)
        return umbrella is not None and named in (self.candidate.backend, umbrella.default)

    def _is_the_programs(self, name: str) -> bool:
        offer = self.chosen.get(("provider_options", name))
        return offer is not None and offer.rule.id == CALLER

    def _is_free(self, path: Sequence[str]) -> bool:
        """Return whether no rule has set or unset this provider option, or one above it."""
        key = ("provider_options", *path)
        return not any(key[:length] in self.chosen for length in range(1, len(key) + 1))

    def _other_devices(self) -> list[Candidate]:
        """Return the EP's other devices that `with_devices` binds too."""
        offer = self.chosen.get(("with_devices",))
        if offer is None or offer.holds is None:
            return []
        own = self.candidate
        usable = (each for each in self._alike() if each.backend == own.backend and not each.removed)
        others = [each for each in usable if each.target is not own.target and offer.holds(each.facts)]
        can_spell = self.form.address is not None and self.form.address.several is not None
        if others and (self.ep.several_devices is False or (_by_name(own) and not can_spell)):
            self.left_out[offer.key] = f"{short_ep(own.target.entry.ep)} takes one device"
            return []
        return others

    def _companions(self) -> list[str]:
        """Return the toolchains of the other devices and EPs that may share the session."""
        stacked = self.chosen.get(("with_providers",))
        if stacked is None and not self.other_devices:
            return []
        eps, device = (stacked and stacked.setting.value) or (), self.candidate.target.device
        behind = [each for each in self._candidates if each.target.ep in eps and each.target.device is device]
        return sorted({each.target.toolchain for each in self.other_devices + behind})

    def _spelt(self, name: str, value: Any) -> str:
        if isinstance(value, bool):
            return self.ep.booleans[not value]
        if not isinstance(value, str):
            return json.dumps(value, sort_keys=True)
        if name in self.form.options and self.form.options[name].type == "size":
            with suppress(ValueError):  # `check` reports it, and the EP has the last word.
                return str(parse_size(value))
        return value

    def _expanded(self) -> dict[str, Any]:
        tree: dict[str, Any] = {}
        for offer in self.merge.setting_values:
            key = offer.key
            try:
                value = self._value(offer)
            except MissingFactError as error:
                self.left_out[key] = error.args[0]
                continue
            branch = tree
            for part in key[:-1]:
                branch = branch.setdefault(part, {})
            branch[key[-1]] = value
        return tree

    def _value(self, offer: Offer) -> Any:
        value = offer.expand(self._look_up)
        if folder := offer.setting.folder:
            return [path if _ABSOLUTE.match(path) else f"{folder}/{path}" for path in value]
        if (kind := offer.kind) and isinstance(value, str):
            try:
                return kind.parse(value)
            except ValueError:
                raise MissingFactError(f"`{value}` is not {kind.noun}") from None
        return value

    def _look_up(self, name: str) -> str:
        if name == CACHE_DIR:
            return self.use_cache()
        candidate = self.candidate
        if (value := candidate.facts.get(name)) is None:
            raise MissingFactError(f"`{name}` has no value")
        if isinstance(value, bool):
            return show_boolean(value)
        # Tests compare text in lower case; a path or an option needs it as it was written.
        written = candidate.variant_facts.stated.get(name) or candidate.target.stated.get(name)
        text = written.strip() if isinstance(written, str) else str(value)
        if name.startswith("model.") and not _PLAIN_NAME.fullmatch(text):
            raise MissingFactError(f"`{name}` is not a plain name")
        return text


def _by_name(candidate: Candidate) -> bool:
    """Return whether the EP is attached by name, and so learns its devices from its options alone."""
    return candidate.target.entry.plugin is False and candidate.target.entry.hardware is None


def _word(address: Address, candidate: Candidate) -> str:
    type = candidate.target.device.type
    return candidate.target.entry.options.get(address.option) or address.by_type.get(type, type)


def _filled(tree: dict[str, Any], defaults: Iterable[tuple[Key, Any]]) -> dict[str, Any]:
    for path, value in defaults:
        tree = _with_default(tree, path, value)
    return tree


def _with_default(tree: Any, path: Sequence[str], value: Any) -> Any:
    """Return a copy of nested maps that has a value at this path."""
    if not isinstance(tree, dict):
        return tree
    name, *rest = path
    return {**tree, name: _with_default(tree.get(name, {}), rest, value) if rest else tree.get(name, value)}
