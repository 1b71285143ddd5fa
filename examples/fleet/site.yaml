# The policy of a made-up site. Its reasons are invented, and say nothing of real drivers or hardware.
# Within a section the earlier rule wins, and these come before those of builtin:default.
version: 1
include: [builtin:default]

context:
  workload: {values: [batch, interactive], default: interactive}

backends:
  - id: measured-fallbacks
    when: {ep.name: amdgpu, host.os: windows}
    table: amd-fallbacks.csv
  - id: halo-llms
    when: {ep.name: amdgpu, device.arch: {prefix: gfx1151}, model.arch: [llama, qwen2]}
    backend: [hip, migraphx]

devices:
  - id: old-npu-driver
    when:
      host.os: windows
      device.type: npu
      device.vendor: intel
      device.driver: {lt: 32.0.100.4023}
    if_unknown: match
    deny: wrong results before this driver
    link: https://tickets.example/OPS-12
  - id: speech-on-npu
    when: {device.type: npu, model.arch: whisper, context.workload: interactive}
    prefer: dictation runs all day, and the NPU spares the battery
  - id: batch-on-tensorrt
    when: {ep.name: tensorrt, context.workload: batch}
    prefer: a long job repays the time that the engine takes to build

variants:
  - id: int8-needs-vnni
    when:
      model.precision: int8
      device.type: cpu
      host.cpu_flags: {not: [avx512_vnni, avx_vnni]}
    deny: saturates without VNNI
  - id: small-weights-in-shared-memory
    when: {model.precision: int4, any: [{device.type: [cpu, npu]}, {device.discrete: false}]}
    prefer: shared memory is too slow for fp16 weights

options:
  - id: tensorrt
    when: {ep.name: tensorrt}
    provider_options: {trt_fp16_enable: true, trt_max_workspace_size: 2GiB}
    with_providers: [cuda]
