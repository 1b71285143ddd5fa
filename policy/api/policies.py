"""A policy is loaded once, or again whenever a service asks."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from weakref import WeakKeyDictionary

from ..audit.events import INFO, WARNING, listener, report
from ..engine.errors import Diagnostic, InputError, bad_input
from ..engine.policy import Policy
from ..engine.request import read_context
from ..language.cached import Loaded, load_ruleset
from ..language.sources import anchored, trust_file
from ..storage.environment import pairs, variable
from ..storage.files import StrPath, as_name
from ..storage.locks import Lock

_sources: WeakKeyDictionary[Policy, list[str]] = WeakKeyDictionary()


def load_policy(*sources: StrPath) -> Policy:
    """Load a policy, from one consistent version of its files.

    If `ORTPOLICY_TRUST` is set, the only source must be a bundle that one of its keys has signed.

    Args:
        *sources: Rule files, folders of them, bundles and `builtin:` names; the earlier one wins. With none,
            those of `ORTPOLICY_POLICY` are used, else `builtin:default`.

    Returns:
        The policy, with the context of `ORTPOLICY_CONTEXT` as what every caller passes.

    Raises:
        InputError: With every mistake in the files, or with why they are not trusted.
    """
    named = policy_sources(sources)
    loaded = load_ruleset(named)
    policy = _policy(loaded, named)
    _announce("policy_loaded", policy, loaded.signer)
    return policy


class LivePolicy:
    """Holds the last policy that loaded, for a service that outlives edits to it. Threads may share it.

    Args:
        *sources: As for `load_policy`. They keep their meaning if the working directory changes.

    Attributes:
        current: The policy in force.
        error: What is wrong with the files, while `current` is older than they are; else None.

    Raises:
        InputError: If the sources do not load at first.
    """

    def __init__(self, *sources: StrPath) -> None:
        self._sources, self._trust = anchored(policy_sources(sources)), trust_file()
        self._lock = Lock()
        self.error: InputError | None = None
        policy, signer = self._load_first()
        self.current: Policy = policy
        _announce("policy_loaded", policy, signer)

    def reload(self) -> bool:
        """Read the files, and the trusted keys, again. What does not load leaves `current`, and sets `error`.

        Returns:
            Whether `current` now has other rules, or another revision.
        """
        with self._lock:
            old = _identity(self.current)
            try:
                policy, signer = self._load()
            except InputError as error:
                repeated = self.error is not None and self.error.diagnostics == error.diagnostics
                self.error = error
                if not repeated:  # A service that polls meets the same mistake until someone mends it.
                    report("reload_failed", WARNING, error=error.summary, **old)
                return False
            changed, mended = _identity(policy) != old, self.error is not None
            self.current, self.error = policy, None
            if changed or mended:
                _announce("policy_reloaded", policy, signer, previous=old)
            return changed

    def _load_first(self) -> tuple[Policy, str | None]:
        return self._load()

    def _load(self) -> tuple[Policy, str | None]:
        """Return the policy of the files as they are now, and the id of the key that signed it."""
        return self._accept(load_ruleset(self._sources, self._trust))

    def _accept(self, loaded: Loaded) -> tuple[Policy, str | None]:
        return _policy(loaded, self._sources), loaded.signer


PolicySource = Policy | LivePolicy | StrPath | Sequence[StrPath] | None


def as_policy(source: PolicySource) -> Policy:
    if isinstance(source, Policy):
        return source
    if isinstance(source, LivePolicy):
        return source.current
    return load_policy(*named_sources(source))


def named_sources(source: PolicySource) -> list[str]:
    """Return what another process would load to get this policy. Raises InputError if that is not known."""
    if source is None or isinstance(source, list | tuple):
        return policy_sources(source or ())
    if not isinstance(source, Policy | LivePolicy):
        return policy_sources([source])
    if (sources := _sources.get(as_policy(source))) is None:
        help = "pass its files, or what `load_policy` returned in this process"
        raise bad_input("worker processes could not load this policy, whose files are not known", help)
    return sources


def policy_sources(given: Iterable[object]) -> list[str]:
    """Return what to load: the given sources, else those of the variable, else the default policy."""
    named = [as_name("policy", source) for source in given]
    return named or _split(variable("ORTPOLICY_POLICY") or "") or ["builtin:default"]


def join_sources(sources: list[str]) -> str:
    """Return the value of `ORTPOLICY_POLICY` that names these sources."""
    joined = os.pathsep.join(sources)
    return joined if _split(joined.strip()) == sources else json.dumps(sources)


def _split(text: str) -> list[str]:
    """Read a list as `PATH` holds one, or a JSON list, in which a name may hold the separator."""
    with suppress(ValueError):
        if text.startswith("[") and all(isinstance(each, str) for each in json.loads(text)):
            return list(json.loads(text))
    return re.findall(f"(?:builtin:)?[^{os.pathsep}]+", text)


def _policy(loaded: Loaded, sources: Sequence[str]) -> Policy:
    try:
        policy = Policy(loaded.ruleset, read_context(pairs("ORTPOLICY_CONTEXT"), loaded.ruleset.context))
    except InputError as error:
        (mistake,) = error.diagnostics
        raise InputError(Diagnostic(mistake.message, mistake.help, "ORTPOLICY_CONTEXT")) from None
    _sources[policy] = anchored(sources)
    return policy


def _identity(policy: Policy) -> dict[str, str]:
    return {"policy_digest": policy.digest, **({"revision": policy.revision} if policy.revision else {})}


def _announce(event: str, policy: Policy, signer: str | None, **more: object) -> None:
    if listener(INFO):  # Otherwise the digest may never be needed.
        signed = {"signed_by": signer} if signer else {}
        report(event, INFO, **_identity(policy), **signed, sources=_sources[policy], **more)
