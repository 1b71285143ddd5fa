"""This module starts other programs on Windows as Unix would: by `PATH`, and not to outlive their parent."""

from __future__ import annotations

import subprocess
import sys
from collections.abc import Mapping, Sequence
from typing import Any

if sys.platform == "win32":
    import ctypes
    import shutil
    from functools import cache

    _EXTENDED_LIMITS, _KILL_ON_CLOSE, _CHILDREN_BREAK_AWAY = 9, 0x2000, 0x1000
    _kernel = ctypes.WinDLL("kernel32")
    _kernel.CreateJobObjectW.restype = ctypes.c_void_p

    def start_process(
        command: Sequence[str], env: Mapping[str, str], *, with_descendants: bool = True, **options: Any
    ) -> subprocess.Popen[bytes]:
        """Start a program that ends if this process does, since Windows has no signal to pass on."""
        if not isinstance(command, str):
            # Windows would look beside the running executable first, and so take `python` to mean the one
            # behind a virtual environment. It would also miss `.bat` files.
            command = [shutil.which(command[0], path=env.get("PATH")) or command[0], *command[1:]]
        process = subprocess.Popen(command, env=env, **options)
        job = _job(_KILL_ON_CLOSE if with_descendants else _KILL_ON_CLOSE | _CHILDREN_BREAK_AWAY)
        _kernel.AssignProcessToJobObject(job, ctypes.c_void_p(vars(process)["_handle"]))
        return process

    @cache
    def _job(flags: int) -> ctypes.c_void_p:
        """Return a job that Windows closes when this process ends."""
        job = ctypes.c_void_p(_kernel.CreateJobObjectW(None, None))
        limits = (ctypes.c_uint32 * 36)(0, 0, 0, 0, flags)  # Only `LimitFlags` is set.
        _kernel.SetInformationJobObject(job, _EXTENDED_LIMITS, limits, ctypes.sizeof(limits))
        return job

else:

    def start_process(
        command: Sequence[str], env: Mapping[str, str], *, with_descendants: bool = True, **options: Any
    ) -> subprocess.Popen[bytes]:
        """Start a program. Its caller has signals with which to end it."""
        return subprocess.Popen(command, env=env, **options)
