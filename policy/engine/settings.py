"""Settings are what `options` rules offer. A merge says which rule wins each key."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase

from .conditions import Context, compile_condition
from .kinds import BOOLEAN, INTEGER, Kind, fold, parse_integer
from .plain import digest, to_plain
from .redaction import mask_setting
from .rules import Rule, Setting
from .templates import template

Key = tuple[str, ...]


def _integer(low: int, high: int) -> Kind:
    def parse(text: str) -> int:
        if not low <= (number := parse_integer(text)) <= high:
            raise ValueError(text)
        return number

    return Kind(f"a whole number from {low} to {high}", str(max(low, 1)), parse, INTEGER.operators)


def _choice(prefix: str, *words: str) -> Kind:
    """Return the kind of one of ORT's enums. The start that all its members share may be left out."""

    def parse(text: str) -> str:
        word = fold(text).removeprefix("ort_")
        for member in words:
            if member.lower().removeprefix("ort_") in (word, prefix + word, word + "_all"):
                return member
        raise ValueError(text)

    return Kind("one of " + ", ".join(words), words[-1], parse)


_LEVELS = "ORT_DISABLE_ALL", "ORT_ENABLE_BASIC", "ORT_ENABLE_EXTENDED", "ORT_ENABLE_LAYOUT", "ORT_ENABLE_ALL"
_VERBATIM = Kind("text", "abc", str)
_COUNT = _integer(0, 2**31 - 1)

SESSION_FIELDS: Mapping[str, Kind] = {
    "intra_op_num_threads": _COUNT,
    "inter_op_num_threads": _COUNT,
    "execution_mode": _choice("", "ORT_PARALLEL", "ORT_SEQUENTIAL"),
    "execution_order": _choice("", "PRIORITY_BASED", "MEMORY_EFFICIENT", "DEFAULT"),
    "graph_optimization_level": _choice("enable_", *_LEVELS),
    "enable_cpu_mem_arena": BOOLEAN,
    "enable_mem_pattern": BOOLEAN,
    "enable_mem_reuse": BOOLEAN,
    "enable_profiling": BOOLEAN,
    "use_deterministic_compute": BOOLEAN,
    "use_per_session_threads": BOOLEAN,
    "log_severity_level": _integer(0, 4),
    "log_verbosity_level": _COUNT,
    "logid": _VERBATIM,
    "optimized_model_filepath": _VERBATIM,
    "profile_file_prefix": _VERBATIM,
}
"""`session` takes these fields of `SessionOptions`, and the keys below."""

FREE_DIMENSIONS = "free_dimensions"
DISABLED_OPTIMIZERS = "disabled_optimizers"
CUSTOM_OPS_LIBRARIES = "custom_ops_libraries"


def session_kind(key: Key) -> Kind | None:
    """Return the type of a key under `session`."""
    return _COUNT if key[1] == FREE_DIMENSIONS else SESSION_FIELDS.get(key[1])


class Offer:
    """An offer is a setting, compiled, and the rule that makes it."""

    def __init__(self, rule: Rule, setting: Setting, context: Context, *, literal: bool = False) -> None:
        self.rule, self.setting, self.key = rule, setting, setting.key
        self.parents = frozenset(self.key[:length] for length in range(1, len(self.key)))
        self.file = rule.table.file if rule.table else rule.file
        self.expand = (lambda _: setting.value) if literal else template(setting.value)
        self.kind = session_kind(self.key) if self.key[0] == "session" and self.parents else None
        self.holds = compile_condition(setting.condition, context).holds if setting.condition else None

    def overlaps(self, other: Offer) -> bool:
        return self.key[: len(other.key)] == other.key[: len(self.key)]


class Merge:
    """A merge holds all that some rules offer, and the offer that wins each key."""

    def __init__(self, offers: Sequence[Offer]) -> None:
        self.offers, self.yielded = offers, _yielding(offers)
        self.chosen = _choose(each for each in offers if each not in self.yielded)
        self.setting_values = [offer for offer in self.chosen.values() if offer.setting.value is not None]
        self._digests: dict[object, str] = {}

    def with_program(self, own: Sequence[Offer]) -> Merge:
        """Add a program's own offers, behind the user's rules and before the built-in ones."""
        if not own:
            return self
        behind = [each for each in self.offers if each.rule.builtin and any(map(each.overlaps, own))]
        return Merge([*(each for each in self.offers if each not in behind), *own, *behind])

    def digest(self, without: frozenset[str], *, masked: bool) -> str:
        """Hash the chosen settings as they were written, but for the sections and options in `without`."""
        if (without, masked) not in self._digests:
            hashed = []
            for key in sorted(self.chosen):
                setting, last_word = self.chosen[key].setting, key[-1].rpartition(".")[2]
                if key[0] not in without and not (masked and last_word in without):
                    value = mask_setting(setting) if masked else setting.value
                    hashed.append([key, value, to_plain(setting.condition)])
            self._digests[without, masked] = digest(hashed)
        return self._digests[without, masked]


def _yielding(offers: Sequence[Offer]) -> dict[Offer, Offer]:
    """Return the offers of rules that have `yields_to`, each with the offer of another that it yields to."""
    # Built-in rules are written to fit together, so only the user's word or the program's counts.
    stated = [each for each in offers if not each.rule.builtin and each.setting.value is not None]
    return {
        offer: other
        for offer in offers
        for glob in offer.rule.yields_to
        for other in stated
        if other.rule is not offer.rule and fnmatchcase(".".join(other.key), glob)
    }


def _choose(offers: Iterable[Offer]) -> dict[Key, Offer]:
    """Return the first offer for each key. A key also loses to an earlier one above or below it."""
    chosen: dict[Key, Offer] = {}
    branches: set[Key] = set()
    for offer in offers:
        if offer.key in chosen or not offer.parents.isdisjoint(chosen):
            continue
        # A null above keys that are already set leaves them, and shuts out later ones.
        if offer.key not in branches or offer.setting.value is None:
            chosen[offer.key] = offer
            branches |= offer.parents
    return chosen
