"""This module merges a plan into the `config.pbtxt` of Triton's ONNX Runtime backend.

The backend reads a closed list of EPs and options, under names of its own, and refuses a model whose
configuration names any other.
"""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path, PurePath
from typing import Any

from ..engine.errors import bad_input
from ..engine.kinds import ep_key, short_ep
from ..engine.plan import Plan, Provider
from ..engine.policy import Decision, evaluation_of
from ..engine.settings import CUSTOM_OPS_LIBRARIES, Key
from .pbtxt import MARK, Field, Update, quoted
from .plans import Export, inexpressible, old_text, settings_of

# The backend has these EPs, each on one type of device.
_DEVICE_TYPES = {"cpu": "cpu", "openvino": "cpu", "cuda": "gpu", "tensorrt": "gpu"}
_ADDRESSES = ("device_id", "device_type")  # The instance group says these.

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

_PRECISIONS = {"trt_int8_enable": "INT8", "trt_fp16_enable": "FP16", "trt_bf16_enable": "BF16"}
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

# The backend reads these CUDA options from the model's own `parameters`, and writes that value, or else
# its default, over the accelerator's. It takes a word as its position in the list.
_CUDA_PARAMETERS: Mapping[str, tuple[str, ...]] = {
    "arena_extend_strategy": ("kNextPowerOfTwo", "kSameAsRequested"),
    "cudnn_conv_algo_search": ("EXHAUSTIVE", "HEURISTIC", "DEFAULT"),
    "do_copy_in_default_stream": (),
    "gpu_mem_limit": (),
}
_BACKENDS = {"backend": "onnxruntime", "platform": "onnxruntime_onnx"}
_HEADER = f"# Each `ortpolicy export` writes again the lines that end in `{MARK}`, and keeps the others."


def as_triton(decision: Decision, plan: Plan, path: Path | None) -> Export:
    """Return the configuration at `path` with the plan in it, or a new one.

    A new one names neither the model nor its inputs and outputs, which Triton fills in.
    """
    update = Update(old := old_text(path), str(path))
    for name, wanted in _BACKENDS.items():
        if (other := update.root.text(name)) and other != wanted:
            raise bad_input(f"the file's `{name}` is `{other}`, not `{wanted}`", file=path)
    if _HEADER not in old:
        update.root.fields.append(Field("", comment=_HEADER))
    merge = _TritonMerge(decision, plan, update)
    merge.run()
    replaced = [f"the plan overrules the file's `{each}`, which is now a comment" for each in update.replaced]
    return Export(update.text(), (*merge.warnings, *replaced, *inexpressible("Triton", merge.left)))


class _TritonMerge:
    """A merge writes the plan into a configuration, and takes what Triton can express out of `left`."""

    def __init__(self, decision: Decision, plan: Plan, update: Update) -> None:
        self.warnings: list[str] = []
        self.left = settings_of(plan)
        self._decision, self._plan, self._update, self._root = decision, plan, update, update.root

    def run(self) -> None:
        type = next(each.type for each in self._decision.inventory.devices if each.id == self._plan.device)
        if _DEVICE_TYPES.get(ep_key(self._plan.ep)) != type:
            message = f"Triton's ONNX Runtime backend cannot run {self._plan}"
            help = "it has CUDA, TensorRT, OpenVINO on the CPU, and the CPU EP; name one with `--ep`"
            raise bad_input(message, help)
        self._update.put(self._root, Field("backend", quoted(_BACKENDS["backend"])))
        self._update.put(self._root, Field("default_model_filename", quoted(self._filename())))
        self._place_instances(type)
        if self.left.get(_GRAPH_LEVEL) in _GRAPH_LEVELS:
            level = Field("level", str(_GRAPH_LEVELS[self.left.pop(_GRAPH_LEVEL)]))
            self._update.put(self._root.inner("optimization").inner("graph"), level)
        self._drop_other_accelerators()
        self._add_accelerators()
        for key, name in _PARAMETERS.items():
            if key in self.left:
                self._parameter(name, _spelt(key, self.left.pop(key)))
        for library in self.left.pop(("session", CUSTOM_OPS_LIBRARIES), []):
            self._update.include(
                self._root.inner("model_operations"), Field("op_library_filename", quoted(library))
            )

    def _place_instances(self, type: str) -> None:
        """Put every group of instances on the plan's device. How many there are is the user's to say."""
        if not self._root.all("instance_group"):
            self._root.inner("instance_group").fields.append(Field("count", "1"))
        for group in self._root.all("instance_group"):
            self._update.put(group, Field("kind", f"KIND_{type.upper()}"))
            if type == "gpu":
                self._update.put(group, Field("gpus", str(self._ordinal())))
            else:
                for gpu in group.all("gpus"):
                    self._update.remove(group, gpu)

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
        """Return the card's number, without which Triton would put the model on every GPU."""
        ordinal: int | None = evaluation_of(self._decision).ranked[0].facts.get("device.ordinal")
        if ordinal is None:
            message = f"Triton names a GPU by its CUDA ordinal, and that of {self._plan.device} is unknown"
            raise bad_input(message, "give its entry in the inventory `options: {device_id: N}`")
        return ordinal

    def _drop_other_accelerators(self) -> None:
        listed = self._root.inner("optimization").inner("execution_accelerators")
        for name in sorted({"openvino", "tensorrt"} - {ep_key(self._plan.ep)}):
            for other in listed.all(_list_of(name), name=name):
                self._update.remove(listed, other)
        for accelerator in listed.fields:  # One to which the user has added must keep its name.
            for label in accelerator.all("name"):
                label.fresh = not accelerator.is_marked()

    def _add_accelerators(self) -> None:
        first, *behind = self._providers()
        ep = ep_key(first.name)
        if ep == "tensorrt":
            self._tensorrt(first)
            if not behind:
                self.warnings.append("Triton always puts CUDA behind TensorRT, though the plan does not")
        elif ep != "cuda":
            self._leave(first, list(_options(first)))
        if ep == "openvino":
            self._accelerator(ep, {})
        for provider in (first, *behind):
            if ep_key(provider.name) == "cuda":
                self._cuda(provider)

    def _providers(self) -> list[Provider]:
        """Return the first provider, and CUDA if it stands behind TensorRT. Triton knows no other stack."""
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

    def _cuda(self, provider: Provider) -> None:
        options = _options(provider)
        for name, words in _CUDA_PARAMETERS.items():
            if (value := options.pop(name, None)) is not None:
                self._parameter(name, str(words.index(value)) if value in words else value)
        if options:
            self._accelerator("cuda", options)

    def _tensorrt(self, provider: Provider) -> None:
        options = _options(provider)
        has_precision = not options.keys().isdisjoint(_PRECISIONS)
        enabled = [name for name in _PRECISIONS if options.pop(name, "0").lower() in ("1", "true")]
        if enabled == ["trt_bf16_enable"]:
            self.warnings.append("a Triton that does not know `precision_mode` BF16 will refuse the model")
        self._leave(provider, [*enabled[1:], *(name for name in options if name not in _TENSORRT)])
        parameters = {_TENSORRT[name]: value for name, value in options.items() if name in _TENSORRT}
        accelerator = self._accelerator("tensorrt", parameters)
        users_own = any(not each.is_marked() for each in accelerator.all("parameters", key="precision_mode"))
        # Even FP32 is written, since the backend tells TensorRT its GPU only where it finds parameters.
        if has_precision or not users_own:
            self._accelerator("tensorrt", {"precision_mode": _PRECISIONS[enabled[0]] if enabled else "FP32"})

    def _accelerator(self, name: str, parameters: Mapping[str, str]) -> Field:
        listed = self._root.inner("optimization").inner("execution_accelerators")
        if not listed.all(_list_of(name), name=name):
            listed.fields.append(Field(_list_of(name), fields=[Field("name", quoted(name), comment=MARK)]))
        accelerator = listed.all(_list_of(name), name=name)[0]
        accelerator.all("name")[0].fresh = True
        for key, value in parameters.items():
            self._update.put(accelerator, _entry(key, Field("value", quoted(value))), key=key)
        return accelerator

    def _parameter(self, key: str, text: str) -> None:
        value = Field("value", fields=[Field("string_value", quoted(text))])
        self._update.put(self._root, _entry(key, value), key=key)

    def _leave(self, provider: Provider, names: list[str]) -> None:
        self.left |= {("provider_options", name): provider.options[name] for name in names}


def _options(provider: Provider) -> dict[str, str]:
    return {name: value for name, value in provider.options.items() if name not in _ADDRESSES}


def _list_of(accelerator: str) -> str:
    return f"{_DEVICE_TYPES[accelerator]}_execution_accelerator"


def _entry(key: str, value: Field) -> Field:
    return Field("parameters", fields=[Field("key", quoted(key)), value])


def _spelt(key: Key, value: Any) -> str:
    if key == ("session", "execution_mode"):
        return str(_EXECUTION_MODES[value])
    return str(int(value) if isinstance(value, bool) else value)
