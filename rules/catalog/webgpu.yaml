# WebGPU, on any GPU with Vulkan, Direct3D 12 or Metal. It picks its own GPU, which `powerPreference` sways.
version: 1
catalog:
  WebGpuExecutionProvider:
    vendor: microsoft
    hardware: {type: gpu}
    steerable: false
    default_device:
      - {option: powerPreference, matches: low-power, takes: low-power}
      - {takes: high-performance}
    several_devices: false
    integer_bits: 31  # Its shaders read only the low half.
    builtin: {package: onnxruntime-webgpu}
    plugin:
      package: onnxruntime-ep-webgpu
      module: onnxruntime_ep_webgpu
      library: onnxruntime_providers_webgpu
      search: [variable, path, module, genai, onnxruntime, executable, windowsml]
    genai: {name: WebGPU}
    tune: {option: preferredLayout, values: NCHW}
    options:
      adapterIndex: integer  # It counts Dawn's adapters, whose order discovery cannot see.
      dawnBackendType: [D3D12, Vulkan]
      defaultBufferCacheMode: &cache-modes [disabled, lazyRelease, simple, bucket]
      deviceId: integer  # It numbers a context, not a GPU.
      enableGraphCapture: boolean
      enableInt64: boolean
      enableMatmulFp32Accumulation: boolean
      enablePIXCapture: boolean
      enableRobustness: boolean
      forceCpuNodeNames: text
      kvCacheQuantizationBits: ["0", "4", "8"]
      maxNumPendingDispatches: integer
      maxStorageBufferBindingSize: size
      maxStorageBuffersPerShaderStage: integer
      multiRotaryCacheConcatOffset: integer
      powerPreference: [high-performance, low-power]
      preferredLayout: [NCHW, NHWC]
      preserveDevice: boolean
      queryResolveBufferCacheMode: *cache-modes
      sessionBufferPoolGenerations: integer
      storageBufferCacheMode: *cache-modes
      uniformBufferCacheMode: *cache-modes
      validationMode: [disabled, wgpuOnly, basic, full]
      dawnProcTable: pointer
      webgpuDevice: pointer
      webgpuInstance: pointer
