# Qualcomm's QNN, for the Hexagon NPU (`htp`) and the Adreno GPU.
version: 1
catalog:
  QNNExecutionProvider:
    vendor: qualcomm
    hardware:
      - {type: npu, vendor: qualcomm}
      - {type: gpu, vendor: qualcomm}
    default_device:
      - {option: backend_type, matches: gpu, takes: gpu}
      - {option: backend_type, matches: cpu, takes: cpu}
      - {option: backend_path, matches: "*QnnGpu.*", takes: gpu}
      - {option: backend_path, matches: "*QnnCpu.*", takes: cpu}
      - {takes: npu}
    several_devices: false
    integer_bits: 31  # The EP casts int64 tensors to int32.
    builtin:
      address: {option: backend_type, by_type: {npu: htp, gpu: gpu}}
    plugin:
      package: onnxruntime-qnn
      module: onnxruntime_qnn
      library: onnxruntime_providers_qnn
      search: [variable, path, module, windowsml]  # The 1.x wheels have a built-in EP in a file of the same name.
      options:
        backend_path: file
        backend_type: [htp, gpu, cpu, genie, ir, saver]
    genai: {name: QNN}
    tune:
      - {option: htp_performance_mode, values: [burst, sustained_high_performance], device_type: npu}
      - {option: htp_graph_finalization_optimization_mode, values: 3, device_type: npu}
    options:
      device_id: integer
      disable_file_mapped_weights: boolean
      enable_htp_fp16_precision: boolean
      enable_htp_prepare_and_load: boolean
      enable_htp_prepare_only: boolean
      enable_htp_shared_memory_allocator: boolean
      enable_htp_spill_fill_buffer: boolean
      enable_vtcm_backup_buffer_sharing: boolean
      htp_arch: integer
      htp_graph_finalization_optimization_mode: ["0", "1", "2", "3"]
      htp_performance_mode:
        - burst
        - sustained_high_performance
        - high_performance
        - balanced
        - low_balanced
        - high_power_saver
        - power_saver
        - low_power_saver
        - extreme_power_saver
        - default
      htp_share_resource_optimization: ["1"]
      offload_graph_io_quantization: boolean
      op_packages: text
      profiling_file_path: text
      profiling_level: ["off", basic, detailed, optrace]
      qnn_context_priority: [low, normal_low, normal, normal_high, high, high_plus, critical, critical_plus]
      rpc_control_latency: integer
      soc_model: integer
      vtcm_mb: integer
