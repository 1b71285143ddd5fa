"""Decide, explain and verify where an ONNX Runtime model runs. Only the names in `__all__` are public.

Each is imported when it is first used, so that a start pays only for what it needs.
"""

from importlib import import_module

from .engine.release import VERSION

__version__ = VERSION

TYPE_CHECKING = False  # `python -m ortpolicy` must import nothing before `__main__` has set the path.
if TYPE_CHECKING:
    from .api.inventories import discover as discover
    from .api.inventories import load_inventory as load_inventory
    from .api.models import load_model as load_model
    from .api.policies import LivePolicy as LivePolicy
    from .api.policies import load_policy as load_policy
    from .api.selection import Selection as Selection
    from .api.selection import select_best_candidate as select_best_candidate
    from .api.sessions import apply as apply
    from .api.sessions import create_session as create_session
    from .api.sessions import session_args as session_args
    from .audit.events import AuditError as AuditError
    from .engine.errors import Error as Error
    from .engine.errors import InputError as InputError
    from .engine.inventory import Inventory as Inventory
    from .engine.model import Model as Model
    from .engine.plan import Plan as Plan
    from .engine.policy import Decision as Decision
    from .engine.policy import Policy as Policy
    from .programs.installation import install as install
    from .sessions.applied import Applied as Applied
    from .sessions.outcomes import ApplyError as ApplyError
    from .sessions.outcomes import Attempt as Attempt
else:
    _MODULES = {
        name: module
        for module, names in {
            ".api.inventories": ["discover", "load_inventory"],
            ".api.models": ["load_model"],
            ".api.policies": ["LivePolicy", "load_policy"],
            ".api.selection": ["Selection", "select_best_candidate"],
            ".api.sessions": ["apply", "create_session", "session_args"],
            ".audit.events": ["AuditError"],
            ".engine.errors": ["Error", "InputError"],
            ".engine.inventory": ["Inventory"],
            ".engine.model": ["Model"],
            ".engine.plan": ["Plan"],
            ".engine.policy": ["Decision", "Policy"],
            ".programs.installation": ["install"],
            ".sessions.applied": ["Applied"],
            ".sessions.outcomes": ["ApplyError", "Attempt"],
        }.items()
        for name in names
    }
    __all__ = sorted(_MODULES)

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return globals().setdefault(name, getattr(import_module(_MODULES[name], __name__), name))

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
