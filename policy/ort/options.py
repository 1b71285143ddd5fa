"""This module turns a plan into what ONNX Runtime's constructors take."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..engine.kinds import Version, short_ep
from ..engine.model import InMemory
from ..engine.plan import Plan, Provider
from ..engine.settings import CUSTOM_OPS_LIBRARIES, DISABLED_OPTIMIZERS, FREE_DIMENSIONS
from ..models.variant_options import CONTEXT_FILE, WEIGHTS_FOLDER
from .library import native, preload, version
from .listing import find, listed
from .plugins import register
from .recorder import PLAIN, Setup, new_options

if TYPE_CHECKING:
    from onnxruntime import SessionOptions

_WRITING_FIELDS = ("optimized_model_filepath", "enable_profiling", "profile_file_prefix")
_ENUMS = {
    "execution_mode": "ExecutionMode",
    "execution_order": "ExecutionOrder",
    "graph_optimization_level": "GraphOptimizationLevel",
}


def session_arguments(plan: Plan, path: str, setup: Setup = PLAIN) -> dict[str, Any]:
    """Return the keyword arguments of `InferenceSession`, with its own retries on the CPU off."""
    model: str | bytes = path
    if isinstance(path, InMemory):
        model = path.content
    elif all(file.path != path for file in plan.files):  # A compiled copy has all that it needs beside it.
        plan = without_config(plan, WEIGHTS_FOLDER, CONTEXT_FILE)
    elif WEIGHTS_FOLDER in plan.config and Version(version()) < Version("1.32"):
        model = Path(path).read_bytes()  # 1.24 heeds the folder only for a model in memory.
    arguments = {
        "path_or_bytes": model,
        "enable_fallback": 0,
        DISABLED_OPTIMIZERS: plan.session.get(DISABLED_OPTIMIZERS),
    }
    if any(provider.hardware for provider in plan.providers):
        return arguments | {"sess_options": with_providers(plan, setup)}
    # Only `providers=` also registers TensorRT's custom operators.
    by_name = [(provider.ort_name, dict(provider.options)) for provider in plan.providers]
    return arguments | {"sess_options": _options(plan, setup), "providers": by_name}


def with_providers(plan: Plan, setup: Setup = PLAIN) -> SessionOptions:
    """Make `SessionOptions` that hold the plan's EPs, in order."""
    options = _options(plan, setup)
    for provider in plan.providers:
        if provider.hardware:
            options.add_provider_for_devices(ep_devices(provider), dict(provider.options))
        else:
            options.add_provider(provider.ort_name, dict(provider.options))
    return options


def ep_devices(provider: Provider) -> Sequence[Any]:
    """Find the provider's `OrtEpDevice`s in this process, which need not be the one that discovered them."""
    if provider.library is not None:
        register(provider.ort_name, provider.library)
    listing = listed()
    entries = [find(provider.ort_name, hardware, listing) for hardware in provider.hardware]
    if None in entries:
        absent = provider.devices[entries.index(None)]
        raise LookupError(f"ONNX Runtime does not list {short_ep(provider.name)} on {absent}")
    return [entry.handle for entry in entries if entry]


def memory_info(provider: Provider, kind: str) -> Any:
    """Return the `OrtMemoryInfo` of the provider's first device, for a member of `OrtDeviceMemoryType`."""
    memory = getattr(native().OrtDeviceMemoryType, kind)
    return next((device.memory_info(memory) for device in ep_devices(provider)), None)


def new_run_options() -> Any:
    return native().RunOptions()


def without_config(plan: Plan, *keys: str) -> Plan:
    return replace(plan, config={key: value for key, value in plan.config.items() if key not in keys})


def writing_nothing(plan: Plan) -> Plan:
    """Return the plan for a session that the program did not ask for, which must spare its files."""
    session = {name: value for name, value in plan.session.items() if name not in _WRITING_FIELDS}
    return without_config(replace(plan, session=session, never_prepare=True), "ep.context_enable")


def _options(plan: Plan, setup: Setup) -> SessionOptions:
    for provider in plan.providers:
        preload(provider.name)
    options = setup.options()  # They come first, so that what the plan and the audit log say holds.
    for name, value in plan.session.items():
        set_option(options, name, value)
    if _has_global_pool():
        options.use_per_session_threads = False
        options.intra_op_num_threads = options.inter_op_num_threads = 0  # ORT would warn of other values.
    config = {**plan.config, "session.record_ep_graph_assignment_info": "1"}
    if not plan.cpu_nodes:
        config["session.disable_cpu_ep_fallback"] = "1"
    for key, value in config.items():
        options.add_session_config_entry(key, value)
    return options


def set_option(options: SessionOptions, name: str, value: Any) -> None:
    """Apply one entry of a plan's `session`."""
    if name == FREE_DIMENSIONS:
        for dimension, size in value.items():
            options.add_free_dimension_override_by_name(dimension, size)
    elif name == CUSTOM_OPS_LIBRARIES:
        for library in value:
            options.register_custom_ops_library(library)
    elif name in _ENUMS:
        setattr(options, name, getattr(getattr(native(), _ENUMS[name]), value))
    elif name != DISABLED_OPTIMIZERS:
        setattr(options, name, value)


def _has_global_pool() -> bool:
    """Say whether the program called `set_global_thread_pool_sizes`, after which no session has its own.

    No call tells, but the constructor's refusal does. It comes before the model is parsed, and a model that
    cannot be parsed stops the constructor before it does what only the first session of a process does,
    such as heeding `session.set_denormal_as_zero`.
    """
    try:
        native().InferenceSession(new_options(), b"\xff", False, True)
    except Exception as error:  # noqa: BLE001 (ONNX Runtime's exceptions have no common base)
        return "use_per_session_threads" in str(error)
    return False
