"""The installed version of ROCm, or of the HIP SDK on Windows."""

from __future__ import annotations

import re
from pathlib import Path, PureWindowsPath

from ..storage.environment import variable
from .sysfs import read


def rocm_version(root: Path, site: Path) -> str | None:
    """From pip's package in `site`, else from the system's installation."""
    texts = [folder.name.partition("-")[2] for folder in site.glob("rocm_sdk_core-*.dist-info")]
    texts.append(read(Path(variable("ROCM_PATH") or root / "opt/rocm") / ".info/version") or "")
    texts.append(PureWindowsPath(variable("HIP_PATH") or "").name)  # C:\Program Files\AMD\ROCm\6.4\
    return next((match[0] for text in texts if (match := re.match(r"\d+(\.\d+)+", text))), None)
