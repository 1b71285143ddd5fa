version: 1
kind: test
policy: site.yaml

# With this goal, builtin:default takes the NPU wherever it can.
x-case: &on-battery
  model: ../../fleet/models/speech.yaml
  context: {goal: efficiency}

cases:
  - <<: *on-battery
    name: a current driver keeps the NPU
    inventory: ../../fleet/inventories/laptop-02.yaml
    expect: {device: npu}

  - <<: *on-battery
    name: a bad driver moves the model to the GPU
    inventory: ../../fleet/inventories/laptop-01.yaml
    expect:
      device: gpu
      denied: {rule: bad-npu-drivers, device: npu}

  - <<: *on-battery
    name: a driver of unknown version counts as bad
    inventory:
      host: {os: windows}
      devices: [{id: cpu, type: cpu}, {id: "npu:0", type: npu, vendor: intel}]
      ep_devices: [{ep: CPUExecutionProvider, device: cpu}, {ep: OpenVINOExecutionProvider, device: "npu:0"}]
    expect: {ep: cpu, denied: bad-npu-drivers}

  - <<: *on-battery
    name: a pin does not lift the block
    inventory: ../../fleet/inventories/laptop-01.yaml
    device: npu
    expect: {eligible: false}
