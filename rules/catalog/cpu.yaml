# The EPs that drive only CPUs. All but the first need a build of ONNX Runtime that has them.
version: 1
catalog:
  # It has no options: threads are set under `session`.
  CPUExecutionProvider:
    vendor: microsoft
    hardware: {type: cpu}
    several_devices: false
    builtin: {package: onnxruntime}

  ACLExecutionProvider:
    vendor: arm
    hardware: {type: cpu}
    several_devices: false
    booleans: ["true", "false"]
    builtin: {}
    options: {enable_fast_math: boolean}

  DnnlExecutionProvider:
    aliases: onednn
    vendor: intel
    hardware: {type: cpu}
    several_devices: false
    builtin: {}
    options: {use_arena: boolean, threadpool_args: pointer}

  XnnpackExecutionProvider:
    vendor: google
    hardware: {type: cpu}
    several_devices: false
    builtin: {}
    genai: {name: XnnpackExecutionProvider}
    threads: intra_op_num_threads
    options: {intra_op_num_threads: integer}
