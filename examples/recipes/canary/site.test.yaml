version: 1
kind: test
policy: site.yaml

x-server: &server
  devices: [{id: cpu, type: cpu}, {id: "gpu:0", type: gpu, vendor: nvidia}]
  ep_devices:
    - {ep: CPUExecutionProvider, device: cpu}
    - {ep: CUDAExecutionProvider, device: "gpu:0"}
    - {ep: TensorrtExecutionProvider, device: "gpu:0"}

cases:
  - name: bucket 4 is the last one in
    inventory: {<<: *server, host: {name: gpu-032}}
    model: ../../fleet/models/detector.yaml
    expect: {ep: tensorrt, with_providers: [cuda]}

  - name: bucket 5 is the first one out
    inventory: {<<: *server, host: {name: gpu-124}}
    model: ../../fleet/models/detector.yaml
    expect: {ep: cuda}

  - name: a volunteer is in, whatever its bucket
    inventory: {<<: *server, host: {name: gpu-124, labels: {ring: canary}}}
    model: ../../fleet/models/detector.yaml
    expect: {ep: tensorrt}
