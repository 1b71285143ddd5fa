"""A governed session tells its program what it would say alone, as far as that is still true."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from ..engine.settings import SESSION_FIELDS, Key
from .hidden_plugins import HiddenPlugins
from .listing import REMOTE_EP, available_providers
from .patches import Patches
from .private import wrapper_module
from .recorder import Recording
from .request import ADDS_PROVIDER

_ATTRIBUTE = "_ortpolicy_view"


class SessionView:
    """Answers a program's questions about one session.

    `asked` names the providers that it asked for, and `ruled` lists the settings that the user's rules made.
    """

    def __init__(
        self, asked: Sequence[str], options: Recording, ruled: Sequence[Key], plugins: HiddenPlugins
    ) -> None:
        self._asked, self._options, self._ruled, self._plugins = asked, options, ruled, plugins
        self._shown_options: Any = None

    def attach(self, session: Any) -> None:
        vars(session)[_ATTRIBUTE] = self

    @staticmethod
    def of(session: Any) -> SessionView:
        view: SessionView = vars(session)[_ATTRIBUTE]
        return view

    def ruled_anew(self, ruled: Sequence[Key]) -> None:
        """Take the settings of a reloaded policy."""
        self._ruled, self._shown_options = ruled, None

    def get_providers(self, held: Sequence[str]) -> list[str]:
        """Programs bind memory by this list, so it names no EP that runs nodes and that the session lacks."""
        hidden = self._plugins.names().difference(self._asked)
        shown = [name for name in held if name not in hidden]
        if REMOTE_EP in self._asked and REMOTE_EP in available_providers():  # It is in no plan.
            ahead = self._asked[: self._asked.index(REMOTE_EP)]
            shown.insert(sum(name in ahead for name in shown), REMOTE_EP)
        return shown

    def get_provider_options(self, held: dict[str, dict[str, str]]) -> dict[str, dict[str, str]]:
        return {name: held.get(name, {}) for name in self.get_providers(list(held))}

    def get_session_options(self, in_force: Any) -> Any:
        """Return the program's own, which it may use again, with what the user's rules changed."""
        if self._shown_options is None:
            fields, calls = self._options.without(*ADDS_PROVIDER)
            # ONNX Runtime warns of a config entry that is made twice.
            kept = (call for call in calls if ("config", *call.arguments[:1]) not in self._ruled)
            options = Recording(fields, tuple(kept)).options()
            options.execution_mode = in_force.execution_mode  # ONNX Runtime may have overruled the program.
            for section, name in self._ruled:
                if section == "session" and name in SESSION_FIELDS:
                    setattr(options, name, getattr(in_force, name))
                elif section == "config":
                    with suppress(RuntimeError):  # The session has moved to a plan without it.
                        options.add_session_config_entry(name, in_force.get_session_config_entry(name))
            self._shown_options = options
        return self._shown_options


def answer_from_views(patches: Patches) -> None:
    for name in ("get_providers", "get_provider_options", "get_session_options"):
        patches.method(wrapper_module().InferenceSession, name, partial(_answer, name))


def _answer(name: str, original: Callable[[Any], Any], session: Any) -> Any:
    view = vars(session).get(_ATTRIBUTE)
    return getattr(view, name)(original(session)) if view else original(session)
