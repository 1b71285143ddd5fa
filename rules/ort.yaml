# builtin:ort states ONNX Runtime's own selection policies as rules, as a place to start from.
#
# Like ONNX Runtime, it does not look at the model, at memory or at whether a device is real.
# It picks the same first EP and device. Unlike ONNX Runtime, it breaks ties between one EP's devices by id,
# matches vendors by ortpolicy's names for them, and puts no CPU plugin behind an accelerator.
version: 1

context:
  ort_policy:
    values: [default, prefer_cpu, prefer_npu, prefer_gpu, max_performance, max_efficiency, min_overall_power]
    default: default
    description: A member of OrtExecutionProviderDevicePolicy

devices:
  # A policy falls back to the CPU, never to the other kind of accelerator.
  - id: builtin.ort-no-gpu
    when: {device.type: gpu, context.ort_policy: {not: [prefer_gpu, max_performance]}}
    deny: this policy does not use a GPU
  - id: builtin.ort-no-npu
    when: {device.type: npu, context.ort_policy: {not: [prefer_npu, max_efficiency, min_overall_power]}}
    deny: this policy does not use an NPU

  - id: builtin.ort-device-type
    order: {device.type: [npu, gpu, cpu]}
  - id: builtin.ort-discrete
    when: {device.type: gpu, device.metadata.Discrete: 1}
    prefer: ONNX Runtime takes a discrete GPU first
  - id: builtin.ort-vendor-ep
    when: {ep.vendor: "${device.vendor}"}
    prefer: the EP is the device vendor's own
  - id: builtin.ort-cpu-ep-last
    when: {ep.name: cpu}
    avoid: ONNX Runtime puts its own CPU EP last
  - id: builtin.ort-ep-name
    order: {ep.name: lowest}
