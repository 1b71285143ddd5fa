"""Python imports this as it starts, which is how a policy reaches a program and all its workers.

Two routes put this folder on `sys.path`. `ortpolicy.pth` does so in each Python that has ortpolicy, whatever
becomes of `PYTHONPATH`. `PYTHONPATH` reaches the other Pythons, which then stop rather than run ungoverned.

It only waits for imports, so a program without ONNX Runtime pays nothing. It runs in any
Python 3, with or without ortpolicy: hence no new syntax, and no import that start-up has not made.
"""

# ruff: noqa: PTH100, PTH112, PTH113, PTH118, PTH119, PTH120, PTH208 (pathlib is not loaded yet)

import builtins
import os
import sys

VARIABLE = "ORTPOLICY_RUN"
FOLDER = os.path.dirname(os.path.abspath(__file__))
GENAI = "onnxruntime_genai"
_STANDARD = "_ortpolicy_standard_library"

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, NoReturn


class ImportWatcher:
    """As an entry of `sys.meta_path`, this calls `action` once the module `name` has been imported."""

    def __init__(self, name: str, action: "Callable[[], None]") -> None:
        self.name, self._action = name, action

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        if name != self.name:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                if spec.loader is not None:
                    spec.loader = _Loader(spec.loader, self._action)  # type: ignore[assignment]
                return spec
        return None


class _Loader:
    """Libraries look for a module without importing it, so being found is not enough."""

    def __init__(self, loader: "Any", action: "Callable[[], None]") -> None:
        self._loader, self._action = loader, action

    def __getattr__(self, name: str) -> "Any":
        return getattr(self._loader, name)

    def exec_module(self, module: "Any") -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._action()


def start_governed(start: "Callable[..., None]", *arguments: "Any", **keywords: "Any") -> None:
    """Start a `Popen`. If it gets an environment that was made from scratch, add the policy's variables."""
    env = keywords.get("env")
    if env is not None and "ORTPOLICY_SERVICE" not in env and VARIABLE in os.environ:
        ours = {name: value for name, value in os.environ.items() if name.startswith("ORTPOLICY_")}
        keywords["env"] = {**ours, **env}
    start(*arguments, **keywords)


def _follow_children() -> None:
    popen = getattr(sys.modules["subprocess"], "Popen", None)  # The program may have a `subprocess.py`.
    if popen is not None:
        start = popen.__init__
        popen.__init__ = lambda *arguments, **keywords: start_governed(start, *arguments, **keywords)
        popen.__init__.__wrapped__ = start


def _protect_imports() -> None:
    """If the program has its own `json.py` or the like, let ortpolicy import the standard one all the same.

    The standard module gets another name, so the program's imports find what they did before.
    """
    standard = [entry for entry in sys.path if _is_standard(entry)]
    hidden = _hidden_modules(sys.path[: sys.path.index(standard[0])] if standard else [])
    if not hidden or _STANDARD in sys.modules:
        return
    package = sys.modules[_STANDARD] = type(sys)(_STANDARD)
    package.__path__ = standard
    usual = builtins.__import__

    def import_(
        name: str, globals: "Any" = None, locals: "Any" = None, fromlist: "Any" = (), level: int = 0
    ) -> "Any":
        top = name.partition(".")[0]
        if level or top not in hidden or not _inside_ortpolicy():
            return usual(name, globals, locals, fromlist, level)
        module = usual(_STANDARD + "." + name, globals, locals, fromlist)
        return module if fromlist else sys.modules[_STANDARD + "." + top]

    builtins.__import__ = import_


def _is_standard(folder: str) -> bool:
    return folder == os.path.dirname(os.__file__) or os.path.basename(folder) in ("lib-dynload", "DLLs")


def _hidden_modules(folders: "list[str]") -> "set[str]":
    """Return the names of the standard modules in whose place Python takes a file of these folders."""
    hidden = set()
    for folder in (os.path.abspath(each) for each in folders if os.access(each or ".", os.R_OK)):
        for entry in os.listdir(folder) if os.path.isdir(folder) else ():
            name, path = entry.partition(".")[0], os.path.join(folder, entry)
            if name in getattr(sys, "stdlib_module_names", ()) and name not in sys.builtin_module_names:
                is_module = entry == name + ".py" or os.path.isfile(os.path.join(path, "__init__.py"))
                loaded = getattr(sys.modules.get(name), "__file__", path)  # Start-up may have been earlier.
                if is_module and os.path.abspath(loaded).startswith(path):
                    hidden.add(name)
    return hidden


def _inside_ortpolicy() -> bool:
    frame = sys._getframe(2)  # type: Any
    while frame is not None and not str(frame.f_globals.get("__name__")).startswith("ortpolicy"):
        frame = frame.f_back
    return frame is not None


def _govern() -> None:
    _protect_imports()
    try:
        ortpolicy = __import__("ortpolicy.programs.installation")
    except (ImportError, SyntaxError) as error:
        _stop(
            "error: `" + sys.executable + "` imported ONNX Runtime, but cannot import ortpolicy's hook: "
            + str(error) + "\nhelp: install the same release of ortpolicy for that Python"
        )  # fmt: skip
    try:
        ortpolicy.programs.installation.resume(_settings)
    except ortpolicy.Error as error:
        _stop(str(error))


def _stop(message: str) -> "NoReturn":
    """Raise no ImportError, which libraries take to mean that ONNX Runtime is not installed."""
    _say(message + "\nortpolicy: the program cannot be governed, so it stops here")
    raise SystemExit(2)


def _say(message: str) -> None:
    if sys.stderr is not None:
        sys.stderr.write(message + "\n")


def _step_aside() -> None:
    """Leave `sys.path` as the program would have it, and run the `sitecustomize` that this one hides."""
    sys.path[:] = [entry for entry in sys.path if entry != FOLDER]
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)  # The import that is under way expects to find one.


if __name__ == "sitecustomize":
    _settings = os.environ.get(VARIABLE, "")  # It is read now, since the program may change its environment.
    _actions = {"onnxruntime": _govern, GENAI: _govern, "subprocess": _follow_children} if _settings else {}
    _imported = [name for name in _actions if name in sys.modules]  # A `.pth` file was earlier.
    sys.meta_path[:0] = [ImportWatcher(name, action) for name, action in _actions.items()]
    _step_aside()
    for _name in _imported:
        _actions[_name]()
