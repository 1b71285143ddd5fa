# Intel's OpenVINO. Its own properties go in `load_config`, by device: {GPU: {PERFORMANCE_HINT: LATENCY}}.
version: 1
catalog:
  OpenVINOExecutionProvider:
    vendor: intel
    hardware:
      - {type: cpu}
      - {type: gpu, vendor: intel}
      - {type: npu, vendor: intel}
    booleans: ["true", "false"]
    several_devices: true
    integer_bits: 24  # It casts int64 to int32, and computes Mod and Div in float32.
    group_name: OpenVINOExecutionProvider.AUTO
    genai: {name: OpenVINO}
    threads: load_config.CPU.INFERENCE_NUM_THREADS
    tune:
      - {option: load_config.CPU.ENABLE_HYPER_THREADING, values: "YES", device_type: cpu, needs: smt}
      - option: load_config.CPU.INFERENCE_PRECISION_HINT
        values: bf16
        device_type: cpu
        lossy: true
        needs: [avx512_bf16, amx_bf16, bf16]
      # A GPU computes in fp16 unless it is told otherwise, which some models do not survive.
      - {option: load_config.GPU.INFERENCE_PRECISION_HINT, values: f32, device_type: gpu}
      - {option: load_config.NPU.NPU_TURBO, values: "YES", device_type: npu}
    options:
      load_config: json
      reshape_input: text
    builtin:
      package: onnxruntime-openvino
      address: {option: device_type, by_type: {cpu: CPU, gpu: GPU, npu: NPU}, several: "AUTO:{}"}
      options:
        cache_dir: folder
        context: pointer
        disable_dynamic_shapes: boolean
        enable_causallm: boolean
        enable_opencl_throttling: boolean
        enable_qdq_optimizer: boolean
        layout: text
        model_priority: [LOW, MEDIUM, HIGH, DEFAULT]
        num_of_threads: integer
        num_streams: integer
        precision: [FP32, FP16, ACCURACY]
    plugin:
      package: onnxruntime-ep-openvino
      module: onnxruntime_ep_openvino
      library: onnxruntime_providers_openvino_plugin
      search: [variable, path, module, genai, onnxruntime, executable, windowsml]
      default_device:  # A program that names the plugin was written for the wheel.
        - {option: device_type, matches: "NPU*", takes: npu}
        - {option: device_type, matches: "*GPU*", takes: gpu}
        - {option: device_type, matches: "*NPU*", takes: npu}
        - {takes: cpu}
      ignores: [cache_dir, device_type, num_of_threads, precision]
