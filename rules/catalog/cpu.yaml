# ONNX Runtime's own CPU EP. It has no options: threads are set under `session`.
version: 1
catalog:
  CPUExecutionProvider:
    vendor: microsoft
    hardware: {type: cpu}
    several_devices: false
    builtin: {package: onnxruntime}
