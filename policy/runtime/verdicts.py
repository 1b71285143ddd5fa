"""Asking an EP whether a compiled model suits a device."""

from __future__ import annotations

from .library import brief, native
from .listing import Listed

_VERDICTS = {
    "EP_SUPPORTED_OPTIMAL": "optimal",
    "EP_SUPPORTED_PREFER_RECOMPILATION": "prefer_recompilation",
    "EP_NOT_APPLICABLE": "not_applicable",
    "EP_UNSUPPORTED": "unsupported",
}


class VerdictError(Exception):
    """The EP did not answer."""


def verdict(entry: Listed, compatibility_info: str) -> str:
    try:
        answer = native().get_model_compatibility_for_ep_devices([entry.handle], compatibility_info)
        return _VERDICTS[answer.name]
    except Exception as error:
        raise VerdictError(brief(error)) from error
