"""These functions turn a decision, or just a model, into verified sessions."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ..audit.journal import Journal
from ..building.plans import DEFAULT_ROLE
from ..engine.errors import Error, bad_input, suggest, wrong_type
from ..engine.model import Model
from ..engine.policy import Decision, evaluation_of
from ..engine.request import ContextValues, Pin
from ..models.integrity import verify
from ..ort.recorder import Configure, ConfigureError, Setup
from ..ort.session import PlanError
from ..sessions.applied import Applied
from ..sessions.attempts import Attempts, absent_files
from ..sessions.moving import Mover
from ..sessions.outcomes import ApplyError
from ..storage.environment import variable
from ..storage.files import StrPath, as_path
from .inventories import discover
from .models import ModelSource, again_if_replaced, load_model
from .policies import PolicySource, as_policy

if TYPE_CHECKING:
    from onnxruntime import InferenceSession


def apply(
    decision: Decision,
    *,
    fallback: bool = True,
    audit: StrPath | None = None,
    audit_best_effort: bool = False,
    configure: Configure | None = None,
) -> Applied:
    """Build the decision's sessions and check them.

    Args:
        decision: What `Policy.decide` returned.
        fallback: Whether to take the next plan if the winner fails, now or later under a guard.
        audit: A folder to record this in. By default `ORTPOLICY_AUDIT`, if that is set.
        audit_best_effort: Whether to go on, with a warning, if a record cannot be written.
        configure: Called on each fresh `SessionOptions`, for what no rule can say, such as `add_initializer`.
            It is called several times, and the plan's settings are applied after it.

    Raises:
        ApplyError: Nothing is eligible, or no plan gave a session.
        AuditError: A record could not be written.
        InputError: A model file does not match its checksum, or a sample does not fit the model.
    """
    _check(decision)
    if not (configure is None or callable(configure)):
        raise wrong_type("configure", "a function", configure)
    return apply_into(
        None, decision, Setup(configure), fallback=fallback, audit=audit, audit_best_effort=audit_best_effort
    )


def apply_into(
    session: InferenceSession | None,
    decision: Decision,
    setup: Setup,
    *,
    fallback: bool = True,
    insists: Callable[[PlanError], bool] | None = None,
    audit: StrPath | None = None,
    audit_best_effort: bool = False,
) -> Applied:
    """Do as `apply`, but let the one session live in a program's own object, if that is given."""
    folder = audit or variable("ORTPOLICY_AUDIT")
    attempts = Attempts(decision, setup, fallback=fallback, check_hashes=bool(folder), insists=insists)
    if folder and _has_files(decision):  # No record may carry a hash that is not the file's.
        attempts.content(evaluation_of(decision).ranked[0].variant).verify()
    journal = Journal(decision, as_path("audit", folder) if folder else None, best_effort=audit_best_effort)
    try:
        return Applied(*Mover.start(attempts, journal, session))
    except ConfigureError as error:
        cause = error.__cause__ or error
        journal.failed(attempts.latest, Error(f"{error} {cause!r}"))
    raise cause


def create_session(
    model: Model | ModelSource,
    *,
    policy: PolicySource = None,
    name: str | None = None,
    component: str | None = None,
    context: ContextValues | None = None,
    ep: Pin = None,
    device: Pin = None,
    variant: Pin = None,
    backend: str | None = None,
    worker: int | None = None,
    workers: int | None = None,
    fallback: bool = True,
    audit: StrPath | None = None,
    audit_best_effort: bool = False,
    configure: Configure | None = None,
) -> InferenceSession:
    """Discover, decide and apply in one call, and return the verified session.

    Args:
        model: What `load_model` returned, or what it takes: a path, or the bytes of a model.
        policy: A `Policy`, a `LivePolicy`, or what `load_policy` takes. By default `ORTPOLICY_POLICY`,
            else `builtin:default`.
        name: Sets `model.name`, which rules and audit records know the model by.
        component: Picks one component of a package, or one role of a folder.
        context: Values for the context keys that the policy declares.
        ep: Allows only this EP, or these.
        device: Allows only these devices, by id or by type.
        variant: Allows only these variants of the model.
        backend: Pins the backend of an EP that has several.
        worker: This process's number among the workers, from 0. It spreads them over equal devices.
        workers: How many workers share the machine's cores.
        fallback: Whether to take the next plan if the winner fails, now or later under a guard.
        audit: A folder to record this in. By default `ORTPOLICY_AUDIT`, if that is set.
        audit_best_effort: Whether to go on, with a warning, if a record cannot be written.
        configure: Called on each fresh `SessionOptions`, as for `apply`.

    Raises:
        ApplyError: Nothing is eligible, or no plan gave a session.
        AuditError: A record could not be written.
        InputError: A file or an argument is wrong, or the model has several sub-models.
    """
    rules = as_policy(policy)
    if isinstance(model, Model) and (name is not None or component is not None):
        raise bad_input("the model is already loaded", "give `name` and `component` to `load_model`")

    def start() -> InferenceSession:
        loaded = model if isinstance(model, Model) else load_model(model, name=name, component=component)
        decision = rules.decide(
            discover(rules, [loaded], context=context),
            loaded,
            context=context,
            ep=ep,
            device=device,
            variant=variant,
            backend=backend,
            worker=worker,
            workers=workers,
        )
        _require_one_file(decision)
        return apply(
            decision, fallback=fallback, audit=audit, audit_best_effort=audit_best_effort, configure=configure
        ).session

    return again_if_replaced(model, start)


def session_args(decision: Decision, role: str | None = None) -> dict[str, Any]:
    """Return the keyword arguments of `InferenceSession` for the winner, for a program to build it itself.

    Plugins are registered, and the cache is made ready. Probing, checking and guarding the session, its
    `run_options`, falling back and auditing are left to the caller.

    Args:
        decision: What `Policy.decide` returned.
        role: Which sub-model, if the winner has several.

    Raises:
        ApplyError: Nothing is eligible, or this process cannot use the winner.
        InputError: The role is missing or unknown.
    """
    from ..sessions.handover import arguments_for

    _check(decision)
    if decision.plan is None:
        raise ApplyError(decision)
    roles = [file.role or DEFAULT_ROLE for file in decision.plan.files]
    if role not in roles and (role is not None or len(roles) > 1):
        raise bad_input(f"variant `{decision.plan.variant}` needs one of its roles", suggest("", roles))
    return arguments_for(decision, roles.index(role) if role else 0)


def open_journal(decision: Decision, folder: StrPath | None, *, best_effort: bool = False) -> Journal:
    """Return the journal of a command that only decides."""
    if folder and _has_files(decision):
        verify(evaluation_of(decision).ranked[0].variant)
    return Journal(decision, as_path("audit", folder) if folder else None, best_effort=best_effort)


def _require_one_file(decision: Decision) -> None:
    if decision.plan is not None and (count := len(decision.plan.files)) > 1:
        message = f"variant `{decision.plan.variant}` has {count} sub-models, a session each"
        roles = ", ".join(f"`{file.role}`" for file in decision.plan.files)
        raise bad_input(message, f"pick one of {roles} with `component=`, or use `apply(decision).sessions`")


def _has_files(decision: Decision) -> bool:
    return decision.plan is not None and not absent_files(decision.plan)


def _check(decision: object) -> None:
    if not isinstance(decision, Decision):
        raise wrong_type("decision", "what `Policy.decide` returns", decision)
