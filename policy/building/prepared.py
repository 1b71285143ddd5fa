"""On the CPU EP, a model is prepared: optimised and packed once, and then mapped by every process.

Each recipe has a folder in the cache for each user. That it exists says that the model was built before. Its
label names the source and counts failures, and the sealed model lies in a subfolder.
"""

from __future__ import annotations

import math
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..engine.errors import Error
from ..engine.plain import digest, from_plain, to_plain
from ..engine.plan import Plan, PlanFile
from ..ort.library import brief
from ..ort.prepared import open_prepared, save_prepared
from ..ort.recorder import Setup
from ..ort.session import Observation, PlanError, open_session
from ..storage import cache_dirs
from ..storage.cache import cache_root
from ..storage.environment import host_name
from ..storage.files import write_atomically
from ..storage.limits import free_memory, give_back_memory, mapping_count, private_memory, resource_limit
from ..storage.locks import share_count
from ..storage.privacy import is_trusted, match_access, trusted_users
from ..storage.threads import finished_before_exit
from .recipes import Recipe, UnpreparedError
from .seals import Sealed, empty, read_seal, write_sealed

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

Opened = tuple["InferenceSession", Observation]

LARGE_BYTES = 2**23  # From here on, sharing the weights pays, however quick the build is.
SLOW_SECONDS = 0.025  # This is the thread's CPU time, which a busy machine does not inflate.

_MODEL, _TAKEN = "prepared", "memory"  # The second holds the bytes that a build from the source took.
_TIMES_SIZE, _TIMES_TAKEN = 4, 2  # Saving may take this much memory. Folded constants outgrow their source.
_MOST_MAPPINGS = 20_000  # Linux allows 65,530, and the program's threads and imports need their own.
_DESCRIPTOR_SHARE = 1 / 8
_WAIT_SECONDS, _WRITTEN_A_SECOND = 30, 2**23  # A writer that is slower than this has been stopped.
_REFRESH_SECONDS = 600
_RETRY_SECONDS = 7 * 86_400  # A failure may have been the disk's, and ONNX Runtime does not say so.


def open_on_cpu(plan: Plan, file: PlanFile, setup: Setup, notes: list[str]) -> Opened:
    """Build a session on the prepared model if there is one, or if making it pays; else on the source.

    Whatever goes wrong with the cache costs speed, never the session. Raises PlanError.
    """
    try:
        entry = _Entry(Recipe(plan, file, setup))
        if found := entry.reuse(notes):
            return found
    except UnpreparedError as why:
        notes += [f"loaded from source, since {why}"] if plan.compile else []
        return open_session(plan, file.path, setup)

    opened, large = None, entry.recipe.size >= LARGE_BYTES
    if not (plan.compile or (entry.note_build() if large else entry.was_built)):
        started, memory = time.thread_time(), private_memory()
        opened = open_session(plan, file.path, setup)
        slow = time.thread_time() - started >= SLOW_SECONDS
        # Another worker may have come meanwhile, and then this one shares its copy too.
        is_second = entry.has_writer if large else slow and entry.note_build()
        entry.note_memory(private_memory() - memory)
        if not is_second:
            return opened
    try:
        opened = entry.prepare(notes)
    except UnpreparedError as why:
        notes.append(f"loaded from source, since {why}")
        try:
            opened = opened or open_session(plan, file.path, setup)
        except PlanError:
            entry.forget()  # The source is to blame, and may load another time.
            raise
    else:
        give_back_memory()
    return opened


def _check_limits() -> None:
    """Raise UnpreparedError if a prepared model would take what this process has little of."""
    if min(resource_limit("RLIMIT_AS"), resource_limit("RLIMIT_DATA")) < math.inf:
        raise UnpreparedError("the process's address space is limited, and a prepared model takes more")
    if mapping_count() > _MOST_MAPPINGS or share_count() >= _DESCRIPTOR_SHARE * resource_limit(
        "RLIMIT_NOFILE"
    ):
        raise UnpreparedError("the process is short of memory mappings or descriptors")


class _Entry:
    """This is the place of one recipe in the cache. Raises UnpreparedError if there is no cache."""

    def __init__(self, recipe: Recipe) -> None:
        if (root := cache_root()) is None:
            raise UnpreparedError("this user has no cache folder")
        self.recipe = recipe
        # What root prepared while it built an image serves the user who runs it.
        self._folders = [root / digest([recipe.key, user])[:32] for user in trusted_users()]
        self._own = self._folders[0]
        self._label = {"source": str(recipe.files[0].absolute()), "host": host_name()}
        self._tried: set[str] = set()

    @property
    def was_built(self) -> bool:
        with suppress(OSError):
            return self._own.is_dir()
        return False

    @property
    def has_writer(self) -> bool:
        return cache_dirs.was_locked(self._own)

    def note_build(self) -> bool:
        """Note that the model is being built, and tell whether it was before."""
        try:
            self._own.mkdir(parents=True)
            cache_dirs.write_label(self._own, self._label)
        except FileExistsError:
            return self.was_built
        except OSError:
            pass
        return False

    def note_memory(self, taken: int) -> None:
        """Note what a build from the source took, if the model has a folder."""
        with suppress(OSError):
            write_atomically(self._own / _TAKEN, b"%d" % taken)

    def forget(self) -> None:
        with suppress(OSError):
            cache_dirs.remove(self._own)

    def reuse(self, notes: list[str]) -> Opened | None:
        """Open the model, if there is a sound one. Raises UnpreparedError."""
        for folder in self._folders:
            with suppress(OSError, Error, PlanError, LookupError, TypeError):
                if is_trusted((folder / _MODEL).stat()) and (sealed := self._sealed(folder)):
                    _check_limits()
                    self._tried.add(sealed.model)
                    opened = self._open(folder, sealed)
                    notes.append(f"reused the prepared model {sealed.model}")
                    if folder == self._own:
                        self._keep_up()
                    return opened
        return None

    @finished_before_exit()
    def prepare(self, notes: list[str]) -> Opened:
        """Write the model, unless another process does so first, and open it. Raises UnpreparedError."""
        _check_limits()
        if resource_limit("RLIMIT_FSIZE") < math.inf:  # Going past it may kill the program.
            raise UnpreparedError("the size of the process's files is limited")
        try:
            self._own.mkdir(parents=True, exist_ok=True)
            if not is_trusted(self._own.stat()):
                raise UnpreparedError("its folder in the cache is another user's")
            with cache_dirs.locked(self._own, _WAIT_SECONDS + self.recipe.size / _WRITTEN_A_SECOND):
                # A model that this process has already tried did not load.
                if (sealed := self._sealed(self._own)) is None or sealed.model in self._tried:
                    opened = self._open(self._own, sealed := self._write())
                    notes.append(f"prepared {sealed.model}")
                    return opened
            if found := self.reuse(notes):
                return found
        except (OSError, Error, PlanError) as error:
            raise UnpreparedError(f"preparing failed: {brief(error)}") from None
        raise UnpreparedError("its prepared model was removed")

    def _sealed(self, folder: Path) -> Sealed | None:
        sealed = read_seal(folder / _MODEL)
        return sealed if sealed and sealed.facts.get("made_from") == self._made_from() else None

    def _made_from(self) -> list[str]:
        return [self.recipe.key, *self.recipe.content]

    def _open(self, folder: Path, sealed: Sealed) -> Opened:
        """The observation is the source's, since ONNX Runtime counts nodes before most optimisations."""
        recipe, held = self.recipe, cache_dirs.use(folder)
        session = open_prepared(recipe.plan, recipe.source, sealed.model, recipe.setup, held)
        return session, from_plain(Observation, sealed.facts["observed"])

    def _write(self) -> Sealed:
        """Write and seal the model, under the lock. Raises UnpreparedError, OSError or InputError."""
        from ..engine.redaction import redact_text
        from .room import make_room

        with suppress(cache_dirs.InUseError), cache_dirs.unused(self._own):
            empty(self._own / _MODEL)
        label, size = cache_dirs.read_label(self._own), self.recipe.size
        tries = label.get("tries", "0")  # A writer may be killed once by chance, but twice is a crash.
        failed = label.get("failed") if cache_dirs.label_age(self._own) < _RETRY_SECONDS else None
        if why := failed or (tries == "2" and "each process that tried has died"):
            raise UnpreparedError(f"it cannot be prepared: {why}")
        self._relabel(tries=tries)
        if not make_room(self._own, size):
            raise UnpreparedError("the cache has no room for its prepared model")
        if free_memory() < self._memory_to_save():
            raise UnpreparedError("there is too little memory to prepare it")
        (self._own / _MODEL).mkdir(0o700, exist_ok=True)
        match_access(self._own / _MODEL, self.recipe.files)
        self._relabel(tries="2" if tries == "1" else "1")
        try:
            sealed = write_sealed(self._own / _MODEL, self._save)
        except PlanError as error:
            self._relabel(failed=redact_text(str(error), self.recipe.plan))
            raise UnpreparedError(f"it cannot be prepared: {error}") from None
        except BaseException:  # An interrupt, or trouble with the files, is no death.
            self._relabel()
            raise
        self._relabel(prepared="yes")
        return sealed

    def _memory_to_save(self) -> int:
        taken = 0
        with suppress(OSError, ValueError):
            taken = int((self._own / _TAKEN).read_text())
        return max(_TIMES_SIZE * self.recipe.size, _TIMES_TAKEN * taken)

    def _save(self, target: str) -> dict[str, Any]:
        from .room import make_room

        recipe, made_from = self.recipe, self._made_from()
        try:
            observed = save_prepared(recipe.plan, recipe.source, target, recipe.setup)
        finally:
            recipe.check_unchanged()
        if not make_room(self._own, 0):  # Folding constants can make a model many times as large.
            raise PlanError("it is too large for the cache")
        return {"made_from": made_from, "observed": to_plain(observed)}

    def _keep_up(self) -> None:
        """Note the use, and now and then drop the entries whose source is gone."""
        with suppress(OSError):
            match_access(self._own / _MODEL, self.recipe.files)
            if cache_dirs.label_age(self._own) > _REFRESH_SECONDS:
                from .room import make_room

                self._relabel(prepared="yes")
                make_room(self._own, 0)
            elif not cache_dirs.read_label(self._own).items() >= self._label.items():
                self._relabel(prepared="yes")

    def _relabel(self, **more: str) -> None:
        cache_dirs.write_label(self._own, {**self._label, "sha256": self.recipe.content[0], **more})
