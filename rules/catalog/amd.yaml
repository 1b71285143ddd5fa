# AMD's EPs. The entry that ONNX Runtime is given does not choose their GPU: the HIP ordinal does.
# Their plugins come with AMD's software, not from pip, so they name no `package`.
version: 1
catalog:
  AMDGPUExecutionProvider:
    vendor: amd
    hardware: {type: gpu, vendor: amd}
    address: {option: device_id, ordinal: hip}
    several_devices: false
    integer_bits: 24  # MIGraphX is one of its backends.
    plugin:
      variable: AMDGPU_EP_PATH
      module: onnxruntime_ep_amdgpu
      library: amdgpu-ep
      search: &search [variable, path, module, genai, onnxruntime, executable, windowsml]
    genai: {name: AMDGPU}
    cache_variables: &migraphx-variables  # MIGraphX is one of its backends.
      - HSA_OVERRIDE_GFX_VERSION
      - ORT_MIGRAPHX_BF16_ENABLE
      - ORT_MIGRAPHX_COMPUTE_MODE
      - ORT_MIGRAPHX_CPU_CONTROL_FLOW
      - ORT_MIGRAPHX_EXHAUSTIVE_TUNE
      - ORT_MIGRAPHX_FP16_ENABLE
      - ORT_MIGRAPHX_FP8_ENABLE
      - ORT_MIGRAPHX_INT8_CALIBRATION_TABLE_NAME
      - ORT_MIGRAPHX_INT8_ENABLE
      - ORT_MIGRAPHX_INT8_USE_NATIVE_CALIBRATION_TABLE
    tune: {option: exhaustive_tune, values: true}
    options:
      cache_dir: folder
      compute_mode: &compute-modes [eager, balanced, maximum, "0", "50", "100"]
      cpu_control_flow: boolean
      disable_caching: boolean
      exhaustive_tune: boolean
      force_recompile: boolean
      hip_graph_enable: boolean
      mlss_use_specific_ops: text
      model_arch: {type: text, optional: true}  # Release 2608 refuses it.
      model_fw: {type: text, optional: true}
      static_pad_inputs: text
      static_pad_outputs: text
      static_pad_seq: boolean
      static_pad_seq_len: integer
    # Releases spell the profiles differently, and all take the number.
    backends:
      option: profile
      default: auto
      mirror: ep.amdgpu.
      choices:
        auto: {value: 0}
        eager: {value: 1, os: windows, steerable: false}  # It runs on DirectX.
        optimize: {value: 2}
        migraphx: {value: 3}
        directx: {value: 4, aliases: directml, os: windows, steerable: false}
        hip: {value: 5}  # Release 2610 added it.

  MIGraphXExecutionProvider:
    vendor: amd
    hardware: {type: gpu, vendor: amd, os: linux}
    address: {option: device_id, ordinal: hip}
    several_devices: false
    integer_bits: 24  # MIGraphX computes int64 in float32: once for all operators, now for a few.
    genai: {name: MIGraphXExecutionProvider}
    cache_variables: *migraphx-variables
    tune: {option: migraphx_exhaustive_tune, values: true}
    options:
      migraphx_bf16_enable: boolean
      migraphx_exhaustive_tune: boolean
      migraphx_fp16_enable: boolean
      migraphx_fp8_enable: boolean
      migraphx_int8_calibration_table_name: text
      migraphx_int8_enable: boolean
      migraphx_int8_use_native_calibration_table: boolean
    builtin:
      package: onnxruntime-migraphx
      options:
        migraphx_arena_extend_strategy: [kNextPowerOfTwo, kSameAsRequested]
        migraphx_external_alloc: pointer
        migraphx_external_empty_cache: pointer
        migraphx_external_free: pointer
        migraphx_mem_limit: size
        migraphx_model_cache_dir: folder
    plugin:
      module: onnxruntime_ep_migraphx
      library: migraphx-ep
      search: *search
      options:
        bf16_enable: boolean
        cache_dir: folder
        coalesce_io: boolean
        compile_batches: text
        compute_mode: *compute-modes
        cpu_control_flow: boolean
        disable_caching: boolean
        dump_subgraphs: boolean
        exhaustive_tune: boolean
        force_recompile: boolean
        fp16_enable: boolean
        fp8_enable: boolean
        hip_graph_enable: boolean
        int8_calibration_table_name: text
        int8_enable: boolean
        int8_use_native_calibration_table: boolean
        max_dynamic_batch: integer
        mlss_use_specific_ops: text
        model_arch: text
        precompile_at_load: boolean
        static_pad_inputs: text
        static_pad_outputs: text
        static_pad_seq: boolean
        static_pad_seq_len: integer
        has_user_compute_stream: pointer
        user_compute_stream: pointer
        migraphx_has_user_compute_stream: pointer
        migraphx_user_compute_stream: pointer

  # ONNX Runtime dropped it in favour of MIGraphX, so only others' builds have it.
  ROCMExecutionProvider:
    vendor: amd
    hardware: {type: gpu, vendor: amd, os: linux}
    address: {option: device_id, ordinal: hip}
    several_devices: false
    builtin: {}
    options:
      arena_extend_strategy: [kNextPowerOfTwo, kSameAsRequested]
      do_copy_in_default_stream: boolean
      enable_hip_graph: boolean
      gpu_mem_limit: size
      miopen_conv_exhaustive_search: boolean
      miopen_conv_use_max_workspace: boolean
      tunable_op_enable: boolean
      tunable_op_max_tuning_duration_ms: integer
      tunable_op_tuning_enable: boolean
      has_user_compute_stream: pointer
      user_compute_stream: pointer
      gpu_external_alloc: pointer
      gpu_external_empty_cache: pointer
      gpu_external_free: pointer

  VitisAIExecutionProvider:
    vendor: amd
    hardware: {type: npu, vendor: amd}
    plugin: {library: onnxruntime_vitisai_ep, search: *search}
    genai: {name: VitisAI}
    cache_variables: [XLNX_VART_FIRMWARE, XLNX_TARGET_NAME]
    options:
      ai_analyzer_profiling: text
      ai_analyzer_visualization: text
      cache_dir: folder
      cache_key: text
      config_file: file
      enable_cache_file_io_in_mem: boolean
      encryption_key: text
      encryptionKey: text
      log_level: text
      opt_level: integer
      target: text
      xclbin: file

  # It runs only the language models that AMD's tools made for it, through onnxruntime-genai.
  RyzenAILightExecutionProvider:
    aliases: ryzenai
    vendor: amd
    hardware: {type: npu, vendor: amd}
    plugin: {variable: RYZENAI_EP_PATH, library: onnxruntime_providers_ryzenai, search: *search}
    genai: {name: RyzenAI}
