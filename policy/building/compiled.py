"""`compile: true`: an EPContext model that is written once, and loaded from then on.

An entry is a folder under `${cache_dir}`. Its seal, written last and in one step, lists every file
with its hash. A folder that a killed process left has no seal, and a damaged one does not match it.
"""

from __future__ import annotations

import json
import os
import shutil
from pathlib import Path

from ..engine.errors import Error
from ..engine.plain import digest
from ..engine.plan import Plan, PlanFile
from ..engine.settings import CUSTOM_OPS_LIBRARIES
from ..models.variant_options import CONTEXT_FILE
from ..ort.library import brief
from ..ort.options import without_config, writing_nothing
from ..ort.recorder import PLAIN, Setup
from ..ort.session import PlanError, compile_model
from ..storage.cache_dirs import locked
from ..storage.files import write_atomically
from ..storage.hashing import file_sha256
from .subfolders import named_files

_SEAL = "seal.json"


class CompiledModel:
    def __init__(self, plan: Plan, file: PlanFile, setup: Setup = PLAIN) -> None:
        assert plan.cache_dir is not None
        self._plan = without_config(writing_nothing(plan), CONTEXT_FILE)
        self._source, self._setup = file.path, setup
        self._folder = Path(plan.cache_dir, f"compiled-{_key(self._plan, file, setup)}")
        self._cache_dir = Path(plan.folders[0])  # whose lock also keeps `cache prune` away
        self.path = ""  # of the model, once `ensure` has returned

    def ensure(self, *, again: bool = False) -> bool:
        """Compile, unless a sound entry is there or another process makes one first. True if it did."""
        if not again and self._sound():
            return False
        try:
            with locked(self._cache_dir):
                if not again and self._sound():
                    return False
                self._write()
        except Exception as error:
            raise PlanError(brief(error)) from error
        return True

    def _sound(self) -> bool:
        try:
            seal = json.loads((self._folder / _SEAL).read_bytes())
            self.path = str(self._folder / seal["model"])
            return bool(seal["model"] in seal["files"] and seal["files"] == self._hashes())
        except (OSError, ValueError, LookupError, TypeError, Error):
            return False

    def _hashes(self) -> dict[str, str]:
        return {path.relative_to(self._folder).as_posix(): file_sha256(path) for path in self._files()}

    def _files(self) -> list[Path]:
        return [path for path in self._folder.rglob("*") if path.is_file() and path.name != _SEAL]

    def _write(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)
        # A new name each time: while a session lives, OpenVINO takes its path to mean its old content.
        name = f"model-{os.urandom(4).hex()}.onnx"
        self.path = str(self._folder / name)
        try:
            self._folder.mkdir()
            compile_model(self._plan, self._source, self.path, self._setup)
            for path in self._files():
                with path.open("r+b") as file:
                    os.fsync(file.fileno())
            seal = {"model": name, "files": self._hashes()}
            write_atomically(self._folder / _SEAL, json.dumps(seal).encode(), durable=True)
        except BaseException:
            shutil.rmtree(self._folder, ignore_errors=True)  # on a full disk, give the space back
            raise


def _key(plan: Plan, file: PlanFile, setup: Setup) -> str:
    """`${cache_dir}` covers the model and the versions. This adds what only `apply` can know."""
    providers = [[each.ort_name, len(each.devices), each.options] for each in plan.providers]
    # The size of a thread pool changes with `workers`, and is no part of a compiled model.
    session = {name: value for name, value in plan.session.items() if not name.endswith("_op_num_threads")}
    options = [value for each in plan.providers for value in each.options.values()]
    named = named_files(plan, [*plan.config.values(), *options, *session.get(CUSTOM_OPS_LIBRARIES, ())])
    key = [file.role, file.sha256, providers, session, plan.config, plan.env, named]
    return digest([*key, setup.digest] if setup.digest else key)[:16]
