version: 1
catalog:
  CUDAExecutionProvider: {}
  TensorrtExecutionProvider: {booleans: ["True", "False"]}
  NvTensorRTRTXExecutionProvider: {}
  DmlExecutionProvider: {aliases: directml}
  OpenVINOExecutionProvider: {plugin: {module: onnxruntime_ep_openvino}}
  QNNExecutionProvider: {}
  VitisAIExecutionProvider: {}
  MIGraphXExecutionProvider: {}
  WebGpuExecutionProvider: {}
  CoreMLExecutionProvider: {}
  AMDGPUExecutionProvider:
    backends:
      option: profile
      default: auto
      mirror: ep.amdgpu.
      choices:
        auto: {value: 0}
        eager: {value: 1}
        optimize: {value: 2}
        migraphx: {value: 3}
        directx: {value: 4, aliases: directml}
        hip: {value: 5}
