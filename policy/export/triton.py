"""A plan as the `config.pbtxt` of Triton's ONNX Runtime backend.

The backend reads a closed list of EPs and options, under names of its own, and refuses a model whose
configuration names any other.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from ..engine.errors import bad_input
from ..engine.kinds import ep_key, short_ep
from ..engine.plan import Plan, Provider
from ..engine.policy import Decision, evaluation_of
from ..engine.settings import CUSTOM_OPS_LIBRARIES, Key
from .plans import Export, inexpressible, settings_of

_DEVICE_TYPES = {"cpu": "cpu", "openvino": "cpu", "cuda": "gpu", "tensorrt": "gpu"}  # of the EPs that it has
_ADDRESSES = ("device_id", "device_type")  # the instance group says these

_PARAMETERS: Mapping[Key, str] = {
    ("session", "intra_op_num_threads"): "intra_op_thread_count",
    ("session", "inter_op_num_threads"): "inter_op_thread_count",
    ("session", "execution_mode"): "execution_mode",
    ("session", "enable_cpu_mem_arena"): "enable_mem_arena",
    ("session", "enable_mem_pattern"): "enable_mem_pattern",
} | {
    key: key[1]
    for key in (
        ("config", "session.use_device_allocator_for_initializers"),
        ("run_options", "memory.enable_memory_arena_shrinkage"),
    )
}
_EXECUTION_MODES = {"ORT_SEQUENTIAL": 0, "ORT_PARALLEL": 1}
_GRAPH_LEVEL = ("session", "graph_optimization_level")
_GRAPH_LEVELS = {"ORT_ENABLE_BASIC": -1, "ORT_ENABLE_ALL": 0, "ORT_ENABLE_EXTENDED": 1, "ORT_DISABLE_ALL": 2}

_PRECISIONS = {"trt_int8_enable": "INT8", "trt_fp16_enable": "FP16"}
_TENSORRT = {
    "trt_max_workspace_size": "max_workspace_size_bytes",
    "trt_int8_calibration_table_name": "int8_calibration_table_name",
    "trt_int8_use_native_calibration_table": "int8_use_native_calibration_table",
} | {
    f"trt_{name}": f"trt_{name}"
    for name in (
        *("engine_cache_enable", "engine_cache_path", "engine_cache_prefix"),
        *("timing_cache_enable", "timing_cache_path", "force_timing_cache"),
        *("dump_ep_context_model", "ep_context_file_path", "ep_context_embed_mode"),
        *("profile_min_shapes", "profile_opt_shapes", "profile_max_shapes"),
        *("max_partition_iterations", "min_subgraph_size", "dla_enable", "dla_core"),
        *("auxiliary_streams", "context_memory_sharing_enable", "cuda_graph_enable", "sparsity_enable"),
        *("build_heuristics_enable", "builder_optimization_level", "force_sequential_engine_build"),
        *("layer_norm_fp32_fallback", "tactic_sources", "extra_plugin_lib_paths"),
        *("detailed_build_log", "dump_subgraphs"),
    )
}

_ESCAPES = {code: f"\\{code:03o}" for code in (*range(32), 127)} | {ord('"'): '\\"', ord("\\"): "\\\\"}


@dataclass(frozen=True)
class _Enum:
    """A value that protobuf's text format writes without quotes."""

    name: str


def as_triton(decision: Decision, plan: Plan) -> Export:
    """It names neither the model nor its inputs and outputs, which Triton fills in."""
    config = _TritonConfig(decision, plan)
    header = "# Written by `ortpolicy export --format triton`.\n"
    text = "".join(f"{line}\n" for line in _lines(config.message()))
    return Export(header + text, (*config.warnings, *inexpressible("Triton", config.left)))


class _TritonConfig:
    """Making the `message` takes what it can express out of `left`."""

    def __init__(self, decision: Decision, plan: Plan) -> None:
        self.warnings: list[str] = []
        self.left = settings_of(plan)
        self._decision, self._plan = decision, plan

    def message(self) -> dict[str, Any]:
        type = next(each.type for each in self._decision.inventory.devices if each.id == self._plan.device)
        if _DEVICE_TYPES.get(ep_key(self._plan.ep)) != type:
            message = f"Triton's ONNX Runtime backend cannot run {self._plan}"
            help = "it has CUDA, TensorRT, OpenVINO on the CPU, and the CPU EP; name one with `--ep`"
            raise bad_input(message, help)
        accelerators = self._gpu_accelerators() if type == "gpu" else self._cpu_accelerators()
        return {
            "backend": "onnxruntime",
            "default_model_filename": self._filename(),
            "instance_group": {
                "count": 1,
                "kind": _Enum(f"KIND_{type.upper()}"),
                "gpus": [self._ordinal()] if type == "gpu" else [],
            },
            "optimization": {
                "graph": {"level": self._graph_level()},
                "execution_accelerators": {f"{type}_execution_accelerator": accelerators},
            },
            "parameters": [
                {"key": name, "value": {"string_value": _parameter(key, self.left.pop(key))}}
                for key, name in _PARAMETERS.items()
                if key in self.left
            ],
            "model_operations": {"op_library_filename": self.left.pop(("session", CUSTOM_OPS_LIBRARIES), [])},
        }

    def _filename(self) -> str:
        first, *others = self._plan.files
        if others:
            roles = ", ".join(f"`{file.role}`" for file in self._plan.files)
            message = f"a model of Triton's is one file, but variant `{self._plan.variant}` has {roles}"
            raise bad_input(message, "export each role by itself, with `--component`")
        path = PurePath(first.path)
        if not path.parent.name.isdecimal():
            self.warnings.append(
                f"Triton loads `{path.name}` from a version's folder, so copy `{path}` there"
            )
        return path.name

    def _ordinal(self) -> int:
        """Without one, Triton would put the model on every GPU."""
        ordinal: int | None = evaluation_of(self._decision).ranked[0].facts.get("device.ordinal")
        if ordinal is None:
            message = f"Triton names a GPU by its CUDA ordinal, and that of {self._plan.device} is unknown"
            raise bad_input(message, "give its entry in the inventory `options: {device_id: N}`")
        return ordinal

    def _graph_level(self) -> int | None:
        if self.left.get(_GRAPH_LEVEL) not in _GRAPH_LEVELS:
            return None
        return _GRAPH_LEVELS[self.left.pop(_GRAPH_LEVEL)]

    def _cpu_accelerators(self) -> list[dict[str, Any]]:
        first = self._providers()[0]
        self._leave(first, [name for name in first.options if name not in _ADDRESSES])
        return [] if ep_key(first.name) == "cpu" else [_accelerator("openvino", {})]

    def _gpu_accelerators(self) -> list[dict[str, Any]]:
        first, *behind = self._providers()
        if ep_key(first.name) == "cuda":
            return self._cuda(first)
        if not behind:
            self.warnings.append("Triton always puts CUDA behind TensorRT, though the plan does not")
        return [self._tensorrt(first), *(self._cuda(behind[0]) if behind else [])]

    def _providers(self) -> list[Provider]:
        """The first, and CUDA if it stands behind TensorRT. Triton knows no other stack."""
        first, *behind = self._plan.providers
        kept = [each for each in behind if (ep_key(first.name), ep_key(each.name)) == ("tensorrt", "cuda")]
        self.warnings += [
            f"Triton cannot put {short_ep(each.name)} behind {short_ep(first.name)}"
            for each in behind
            if each not in kept and ep_key(each.name) != "cpu"
        ]
        if len(first.devices) > 1:
            self.left["with_devices",] = first.devices
        return [first, *kept]

    def _cuda(self, provider: Provider) -> list[dict[str, Any]]:
        options = {name: value for name, value in provider.options.items() if name not in _ADDRESSES}
        return [_accelerator("cuda", options)] if options else []

    def _tensorrt(self, provider: Provider) -> dict[str, Any]:
        options = {name: value for name, value in provider.options.items() if name not in _ADDRESSES}
        enabled = [name for name in _PRECISIONS if _is_on(options.pop(name, "0"))]
        self._leave(provider, [*enabled[1:], *(name for name in options if name not in _TENSORRT)])
        parameters = {_TENSORRT[name]: value for name, value in options.items() if name in _TENSORRT}
        # Said even of FP32: only where it finds parameters does the backend tell TensorRT which GPU to use.
        precision = _PRECISIONS[enabled[0]] if enabled else "FP32"
        return _accelerator("tensorrt", {"precision_mode": precision, **parameters})

    def _leave(self, provider: Provider, names: list[str]) -> None:
        self.left |= {("provider_options", name): provider.options[name] for name in names}


def _accelerator(name: str, parameters: Mapping[str, str]) -> dict[str, Any]:
    return {"name": name, "parameters": [{"key": key, "value": value} for key, value in parameters.items()]}


def _parameter(key: Key, value: Any) -> str:
    if key == ("session", "execution_mode"):
        return str(_EXECUTION_MODES[value])
    return str(int(value) if isinstance(value, bool) else value)


def _is_on(text: str) -> bool:
    return text.lower() in ("1", "true")


def _lines(message: Mapping[str, Any]) -> Iterator[str]:
    """Protobuf's text format. A list is a repeated field, and what is None or empty is left out."""
    for name, values in message.items():
        for value in values if isinstance(values, list) else [values]:
            if isinstance(value, str):
                yield f'{name}: "{value.translate(_ESCAPES)}"'
            elif isinstance(value, int | _Enum):
                yield f"{name}: {value.name if isinstance(value, _Enum) else value}"
            elif value is None or not (inner := list(_lines(value))):
                continue
            elif len(inner) == 1 or "key" in value:
                yield f"{name} {{ {' '.join(inner)} }}"
            else:
                yield from (f"{name} {{", *(f"  {line}" for line in inner), "}")
