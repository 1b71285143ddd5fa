# WebGPU, on any GPU with Vulkan, Direct3D 12 or Metal. Only `powerPreference` sways which one it takes.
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
    narrows_int64: true  # its shaders read only the low half
    builtin: {package: onnxruntime-webgpu}
    plugin:
      package: onnxruntime-ep-webgpu
      module: onnxruntime_ep_webgpu
      library: onnxruntime_providers_webgpu
      search: [variable, path, module, genai, onnxruntime, executable, windowsml]
    genai: {name: WebGPU}
    tune: {option: preferredLayout, values: NCHW}
    options:
      dawnBackendType: [D3D12, Vulkan]
      dawnProcTable: pointer
      enableGraphCapture: boolean
      enableInt64: boolean
      forceCpuNodeNames: text
      powerPreference: [high-performance, low-power]
      preferredLayout: [NCHW, NHWC]
      validationMode: [disabled, wgpuOnly, basic, full]
      webgpuDevice: pointer
      webgpuInstance: pointer
