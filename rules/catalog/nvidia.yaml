# NVIDIA's EPs. Each is pointed at a GPU by its CUDA ordinal, which is neither NVML's nor ONNX Runtime's.
version: 1
catalog:
  CUDAExecutionProvider:
    vendor: nvidia
    hardware: {type: gpu, vendor: nvidia}
    address: {option: device_id, ordinal: cuda}
    several_devices: false
    # No `library`: the wheel has a file of the plugin's name that is attached by name instead.
    builtin: {package: onnxruntime-gpu}
    plugin: {module: onnxruntime_ep_cuda, search: [variable, path, module]}
    genai: {name: cuda, numbered: arena_extend_strategy, visible: CUDA_VISIBLE_DEVICES}
    tune:
      - {option: cudnn_conv_algo_search, values: HEURISTIC}
      - {option: cudnn_conv1d_pad_to_nc1d, values: true}
      - {option: prefer_nhwc, values: true}
    options:
      arena_extend_strategy: [kNextPowerOfTwo, kSameAsRequested]
      cudnn_conv1d_pad_to_nc1d: boolean
      cudnn_conv_algo_search: [EXHAUSTIVE, HEURISTIC, DEFAULT]
      cudnn_conv_use_max_workspace: boolean
      do_copy_in_default_stream: boolean
      enable_cuda_graph: boolean
      enable_cudnn: boolean
      enable_skip_layer_norm_strict_mode: boolean
      external_data_loader_reading_threads: integer
      fuse_conv_bias: boolean
      gpu_mem_limit: size
      prefer_nhwc: boolean
      sdpa_kernel: integer
      tunable_op_enable: boolean
      tunable_op_max_tuning_duration_ms: integer
      tunable_op_tuning_enable: boolean
      use_ep_level_unified_stream: boolean
      use_tf32: boolean
      has_user_compute_stream: pointer
      user_compute_stream: pointer
      gpu_external_alloc: pointer
      gpu_external_empty_cache: pointer
      gpu_external_free: pointer

  TensorrtExecutionProvider:
    aliases: trt
    vendor: nvidia
    hardware: {type: gpu, vendor: nvidia}
    address: {option: device_id, ordinal: cuda}
    several_devices: false
    integer_bits: 31  # The EP casts int64 inputs to int32 when it is built for TensorRT 8.
    booleans: ["True", "False"]  # It refuses `1`.
    builtin: {package: onnxruntime-gpu}
    needs: {linux: libnvinfer.so.10, windows: nvinfer_10.dll}
    cache_variables: NVIDIA_TF32_OVERRIDE
    tune:
      - {option: trt_builder_optimization_level, values: 5}
      - {option: trt_fp16_enable, values: true, lossy: true}
    options:
      trt_auxiliary_streams: integer
      trt_bf16_enable: boolean
      trt_build_heuristics_enable: boolean
      trt_builder_optimization_level: integer
      trt_context_memory_sharing_enable: boolean
      trt_cuda_graph_enable: boolean
      trt_detailed_build_log: boolean
      trt_dla_core: integer
      trt_dla_enable: boolean
      trt_dump_ep_context_model: boolean
      trt_dump_subgraphs: boolean
      trt_engine_cache_enable: boolean
      trt_engine_cache_path: folder
      trt_engine_cache_prefix: text
      trt_engine_decryption_enable: boolean
      trt_engine_decryption_lib_path: text
      trt_engine_hw_compatible: boolean
      trt_ep_context_embed_mode: integer
      trt_ep_context_file_path: text
      trt_extra_plugin_lib_paths: text
      trt_force_sequential_engine_build: boolean
      trt_force_timing_cache: boolean
      trt_fp16_enable: boolean
      trt_int8_calibration_table_name: text
      trt_int8_enable: boolean
      trt_int8_use_native_calibration_table: boolean
      trt_layer_norm_fp32_fallback: boolean
      trt_load_user_initializer: boolean
      trt_max_partition_iterations: integer
      trt_max_workspace_size: size
      trt_min_subgraph_size: integer
      trt_onnx_model_folder_path: text
      trt_op_types_to_exclude: text
      trt_preview_features: text
      trt_profile_max_shapes: text
      trt_profile_min_shapes: text
      trt_profile_opt_shapes: text
      trt_sparsity_enable: boolean
      trt_tactic_sources: text
      trt_timing_cache_enable: boolean
      trt_timing_cache_path: folder
      trt_weight_stripped_engine_enable: boolean
      has_user_compute_stream: pointer
      user_compute_stream: pointer
      trt_external_data_bytestream: pointer
      trt_external_data_bytestream_size: pointer
      trt_onnx_bytestream: pointer
      trt_onnx_bytestream_size: pointer

  NvTensorRTRTXExecutionProvider:
    aliases: [tensorrt-rtx, trt-rtx]
    vendor: nvidia
    hardware: {type: gpu, vendor: nvidia}
    address: {option: device_id, ordinal: cuda}
    several_devices: false
    plugin:
      package: onnxruntime-ep-nv-tensorrt-rtx
      module: onnxruntime_ep_nv_tensorrt_rtx
      library: onnxruntime_providers_nv_tensorrt_rtx
      search: [variable, path, module, genai, onnxruntime, executable, windowsml]
    genai: {name: NvTensorRtRtx, visible: CUDA_VISIBLE_DEVICES}
    options:
      enable_cuda_graph: boolean
      nv_detailed_build_log: boolean
      nv_dump_subgraphs: boolean
      nv_enable_profiling: boolean
      nv_length_aux_stream_array: integer
      nv_max_shared_mem_size: size
      nv_max_workspace_size: size
      nv_multi_profile_enable: boolean
      nv_multi_rotary_cache_concat_offset: integer
      nv_op_types_to_exclude: text
      nv_persistent_context_memory: boolean
      nv_profile_max_shapes: text
      nv_profile_min_shapes: text
      nv_profile_opt_shapes: text
      nv_profiling_output_file: text
      nv_runtime_cache_path: folder
      nv_target_sm: text
      nv_use_external_data_initializer: boolean
      nv_use_sync_gpu_allocator: boolean
      nv_weight_streaming_budget: text
      nv_weight_stripped_engine_enable_experimental: boolean
      has_user_compute_stream: pointer
      user_compute_stream: pointer
      user_aux_stream_array: pointer
      VkExternalComputeQueueDataParamsNV_data: pointer
