# DirectML, on any Windows GPU with Direct3D 12. It narrows no int64: it has had 64 bits since release 1.8.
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
    default_device:
      - {option: device_filter, matches: npu, takes: npu}
      - {option: performance_preference, matches: minimum_power, takes: low-power}
      - {takes: high-performance}
    several_devices: false
    booleans: ["true", "false"]
    builtin:
      package: onnxruntime-directml
      ignores: [device_filter, performance_preference]  # They count only without `device_id`.
    genai:
      name: DML
      address: device_index
      only: enable_graph_capture
      from_config: {ep.dml.enable_graph_capture: enable_graph_capture}
    options:
      disable_metacommands: boolean
      enable_graph_capture: {type: boolean, config: ep.dml.enable_graph_capture}
