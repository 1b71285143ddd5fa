"""A program runs under these settings, which variables carry to its Python children."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..api.policies import LivePolicy, PolicySource, as_policy, join_sources, named_sources
from ..api.shared_policy import SharedPolicy
from ..engine.errors import InputError, bad_input, wrong_type
from ..engine.immutable import immutable
from ..engine.inventory import Inventory
from ..engine.model import Model
from ..engine.policy import Decision, Policy, ruleset_of
from ..engine.request import ContextValues, read_count
from ..engine.rules import BUILTIN
from ..language.sources import anchored
from ..storage import environment
from ..storage.files import StrPath, as_name, expand_home
from .hook.sitecustomize import VARIABLE

if TYPE_CHECKING:
    from ..audit.records import NoticeName

_LONGEST_RELOAD = 7 * 86_400
_NAMING_FILES = ("ORTPOLICY_TRUST", "ORTPOLICY_CACHE", "ORTPOLICY_AUDIT_KEY_FILE")


@immutable
class RunSettings:
    """Holds what `run` or `install` was given. Paths are absolute, as a program may change directory."""

    live: SharedPolicy = field(repr=False)
    sources: list[str]
    service: str
    context: ContextValues = field(default_factory=dict)
    worker: int | None = None
    workers: int | None = None
    audit: str | None = None
    audit_best_effort: bool = False
    explain: bool = False
    reload: float | None = None  # It is in seconds.

    @property
    def policy(self) -> Policy:
        return self.live.current

    def worker_number(self) -> int | None:
        """Return the number that was given, or else, among several workers, one that this process takes."""
        if self.worker is not None or self.workers in (None, 1):
            return self.worker
        from .workers import worker_number

        return worker_number(self.service)

    def decide(self, inventory: Inventory, model: Model, caller: Mapping[str, Any]) -> Decision:
        worker, workers = self.worker_number(), self.workers
        return self.policy.decide(
            inventory, model, context=self.context, worker=worker, workers=workers, caller=caller
        )

    def record_start(self) -> None:
        """Record that the program is governed. Raises AuditError now, before a library can swallow it."""
        self.record("run", best_effort=self.audit_best_effort)

    def record_policy(self) -> None:
        """Record that the policy's files no longer load, or that a new version of them is in force."""
        from ..audit.publisher import note_policy

        note_policy(self.policy, error := self.live.error)
        self.record("policy_failed" if error else "policy_reloaded", error.summary if error else None)

    def record(self, event: NoticeName, message: str | None = None, *, best_effort: bool = True) -> None:
        if self.audit is not None:
            from ..audit.writer import record_notice

            record_notice(Path(self.audit), event, self.policy, message, best_effort=best_effort)

    def variables(self, inherited: Mapping[str, str]) -> dict[str, str]:
        """Return what to add to an environment, for each Python that starts in it to be governed."""
        from .launch import hook_variables  # A governed process has no use for the launcher.

        fields = {name: value for name, value in vars(self).items() if name != "live"}
        variables = hook_variables(fields, inherited)
        variables["ORTPOLICY_POLICY"] = join_sources(self.sources)  # `create_session` follows this one.
        for name in _NAMING_FILES:
            if path := inherited.get(name, "").strip():
                variables[name] = str(expand_home(path, name).absolute())
        return variables | ({"ORTPOLICY_AUDIT": self.audit} if self.audit else {})

    def environment(self, command: Sequence[str]) -> dict[str, str]:
        """Return all the variables that a command starts with: this process's, the rules' and the hook's."""
        from .interpreters import expands_pythonpath

        env = dict(os.environ)
        if _sets_env(self.policy):  # Only this needs ONNX Runtime, and a look at the machine.
            from .plan_environment import variables_for_any_model

            env |= variables_for_any_model(
                self.policy, context=self.context, worker=self.worker, workers=self.workers
            )
        governing = self.variables(env)
        # A script's `${PYTHONPATH:-src}` must find the variable as empty as it was. The `.pth` file governs.
        if not env.get("PYTHONPATH") and expands_pythonpath(command):
            governing.pop("PYTHONPATH", None)
        return env | governing


def _sets_env(policy: Policy) -> bool:
    rows = (row for rule in ruleset_of(policy).options for row in (rule.settings, *rule.row_settings))
    return any(setting.key[0] == "env" for row in rows for setting in row)


def read_settings(
    policy: PolicySource = None,
    *,
    context: ContextValues | None = None,
    worker: int | None = None,
    workers: int | None = None,
    audit: StrPath | None = None,
    audit_best_effort: bool = False,
    explain: bool = False,
    reload: float | None = None,
) -> RunSettings:
    """Check the arguments. Raises InputError now, for whatever would otherwise fail at the first session."""
    if context is not None and not isinstance(context, Mapping):
        raise wrong_type("context", "a dict", context)
    worker = None if worker is None else read_count("worker", worker, 0)
    workers = None if workers is None else read_count("workers", workers, 1)
    if reload is not None and (type(reload) not in (int, float) or not 0 < reload <= _LONGEST_RELOAD):
        raise bad_input(f"`reload` takes seconds, above 0 and up to {_LONGEST_RELOAD:,}, not `{reload!r}`")
    folder = _audit_folder(audit)
    sources, service = anchored(named_sources(policy)), environment.service()
    for path in (Path(source) for source in sources if not source.startswith(BUILTIN)):
        if os.path.exists(path) and not (path.is_dir() or path.is_file()):  # noqa: PTH110 (it never raises)
            raise bad_input(f"`{path}` is not a file that each process can read", "save the policy first")
    texts = {key: None if value is None else str(value) for key, value in (context or {}).items()}
    loaded = as_policy(policy) if isinstance(policy, Policy | LivePolicy) else None
    live = SharedPolicy(sources, service, texts, loaded=loaded)
    return RunSettings(
        live, sources, service, texts, worker, workers, folder, audit_best_effort, explain, reload
    )


def record_refusal(audit: StrPath | None, error: InputError) -> None:
    """Record that a service could not start, in a folder whose earlier records would show it as healthy."""
    from ..audit.writer import record_notice

    with suppress(InputError, OSError):
        if (folder := _audit_folder(audit)) and any(Path(folder).glob("*.jsonl")):
            record_notice(Path(folder), "refused", None, error.summary, best_effort=True)


def _audit_folder(audit: StrPath | None) -> str | None:
    folder = audit or environment.variable("ORTPOLICY_AUDIT")
    return str(expand_home(as_name("audit", folder), "audit").absolute()) if folder else None


def inherited_settings(text: str) -> RunSettings:
    """Read the variable. The policy is loaded as any other is, so `ORTPOLICY_TRUST` holds here too."""
    try:
        given = json.loads(text)
        live = SharedPolicy(given["sources"], given["service"], given.get("context", {}), inherited=True)
        settings = RunSettings(live, **given)
    except (ValueError, AttributeError, KeyError, TypeError):
        help = "only `ortpolicy run` and `install` set it; use one release of ortpolicy for all processes"
        raise bad_input(f"`{VARIABLE}` cannot be read", help) from None
    if live.error is not None:
        settings.record_policy()
    return settings
