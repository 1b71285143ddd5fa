version: 1
catalog:
  CPUExecutionProvider: {vendor: microsoft, hardware: {type: cpu}, several_devices: false, builtin: {package: onnxruntime}}
