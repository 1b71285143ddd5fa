"""The catalog holds what the vendors' source says of their EPs."""

import pytest

from lint_support import messages
from ortpolicy.engine.plan import without_pointers
from ortpolicy.language.cached import builtin_catalog
from support import CPU, gpu, machine, model, npu, policy


def test_the_eps_that_may_narrow_whole_numbers_say_so():
    bits = {ep.name.removesuffix("ExecutionProvider"): ep.integer_bits for ep in builtin_catalog().eps}
    in_float32, in_int32 = ("AMDGPU", "MIGraphX", "OpenVINO"), ("CoreML", "QNN", "Tensorrt", "WebGpu")
    narrowing = dict.fromkeys(in_float32, 24) | dict.fromkeys(in_int32, 31)
    assert {name: count for name, count in bits.items() if count} == narrowing


@pytest.mark.parametrize(
    ("device", "ep", "option"),
    [
        (gpu(vendor="amd"), "MIGraphX", "user_compute_stream"),
        (gpu(vendor="amd"), "MIGraphX", "migraphx_user_compute_stream"),
        (gpu(), "NvTensorRTRTX", "VkExternalComputeQueueDataParamsNV_data"),
        (CPU, "Dnnl", "threadpool_args"),
    ],
)
def test_an_address_in_the_programs_memory_reaches_no_other_process(device, ep, option):
    inventory = machine(device | {"eps": [{"ep": ep, "plugin": ep != "Dnnl"}]})
    caller = {"providers": [{"name": ep, "options": {option: "1234"}}]}
    plan = policy(default=True).decide(inventory, model(), caller=caller).plan
    assert option in plan.providers[0].options
    assert option not in without_pointers(plan).providers[0].options


@pytest.mark.parametrize(
    ("ep", "options"),
    [
        ("cuda", "external_data_loader_reading_threads: 4"),
        ("trt", "trt_engine_decryption_enable: true, trt_load_user_initializer: true"),
        ("trt-rtx", "nv_multi_rotary_cache_concat_offset: 4096, nv_persistent_context_memory: true"),
        ("qnn", "qnn_context_priority: critical, enable_vtcm_backup_buffer_sharing: true"),
        ("vitisai", "opt_level: 3, log_level: error"),
        ("webgpu", "storageBufferCacheMode: lazyRelease, maxStorageBufferBindingSize: 1GiB"),
    ],
)
def test_an_option_that_the_ep_takes_passes_the_lint(ep, options):
    assert messages(f"options: [{{id: a, when: {{ep.name: {ep}}}, provider_options: {{{options}}}}}]") == []


@pytest.mark.parametrize("option", ["encryption_key", "encryptionKey"])
def test_vitisai_is_not_told_to_write_a_model_that_the_program_encrypts(option):
    caller = {"providers": [{"name": "VitisAI", "options": {option: "ab" * 32}}]}
    plan = policy(default=True).decide(machine(npu(eps=["VitisAI"])), model(), caller=caller).plan
    assert "enable_cache_file_io_in_mem" not in plan.providers[0].options
