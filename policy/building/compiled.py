"""Under `compile: true`, an EP's EPContext model is written once, and loaded from then on."""

from __future__ import annotations

from functools import partial
from pathlib import Path

from ..engine.plain import digest
from ..engine.plan import Plan, PlanFile
from ..engine.settings import CUSTOM_OPS_LIBRARIES
from ..models.variant_options import CONTEXT_FILE
from ..ort.library import brief
from ..ort.options import without_config, writing_nothing
from ..ort.recorder import PLAIN, Setup
from ..ort.session import PlanError, compile_model
from ..storage.cache_dirs import locked
from .seals import empty, read_seal, write_sealed
from .subfolders import named_files


class CompiledModel:
    """This is a sealed folder under `${cache_dir}`. Its model is at `path`, once `ensure` has returned."""

    def __init__(self, plan: Plan, file: PlanFile, setup: Setup = PLAIN) -> None:
        plan = without_config(writing_nothing(plan), CONTEXT_FILE)
        assert plan.cache_dir is not None
        self._compile = partial(compile_model, plan, file.path, setup=setup)
        self._folder = Path(plan.cache_dir, f"compiled-{_key(plan, file, setup)}")
        self._cache_dir = Path(plan.folders[0])  # Its lock also keeps `cache prune` away.
        self.path = ""

    def ensure(self, *, again: bool = False) -> bool:
        """Compile, unless a sound entry is there or another process makes one, and tell whether it did."""
        if not again and self._sound():
            return False
        try:
            with locked(self._cache_dir):
                if not again and self._sound():
                    return False
                empty(self._folder)
                self.path = write_sealed(self._folder, self._compile).model
        except Exception as error:
            raise PlanError(brief(error)) from error
        return True

    def _sound(self) -> bool:
        if sealed := read_seal(self._folder):
            self.path = sealed.model
        return sealed is not None


def _key(plan: Plan, file: PlanFile, setup: Setup) -> str:
    """`${cache_dir}` covers the model and the versions. This adds what only `apply` can know."""
    providers = [[each.ort_name, len(each.devices), each.options] for each in plan.providers]
    # The size of a thread pool changes with `workers`, and is no part of a compiled model.
    session = {name: value for name, value in plan.session.items() if not name.endswith("_op_num_threads")}
    options = [value for each in plan.providers for value in each.options.values()]
    named = named_files(plan, [*plan.config.values(), *options, *session.get(CUSTOM_OPS_LIBRARIES, ())])
    key = [file.role, file.sha256, providers, session, plan.config, plan.env, named]
    return digest([*key, setup.digest] if setup.digest else key)[:16]
