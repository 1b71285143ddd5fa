# DirectML, on any Windows GPU with Direct3D 12.
version: 1
catalog:
  DmlExecutionProvider:
    aliases: directml
    vendor: microsoft
    hardware:
      - {type: gpu, vendor: amd, os: windows}
      - {type: gpu, vendor: intel, os: windows}
      - {type: gpu, vendor: nvidia, os: windows}
      - {type: gpu, vendor: qualcomm, os: windows}
    address: {option: device_id, ordinal: dxgi}
    several_devices: false
    booleans: ["true", "false"]
    builtin:
      package: onnxruntime-directml
      ignores: [device_filter, performance_preference]  # they count only without `device_id`
    options:
      disable_metacommands: boolean
      enable_graph_capture: boolean
