# A made-up machine: a server with two NVIDIA cards.
version: 1
kind: inventory
host:
  name: server-01
  os: linux
  arch: x86_64
  cpus: 32
  cpus_limited: false
  memory: 256GiB
  cpu_flags: [avx2, avx512f, avx512_vnni]
  ort_version: 1.27.0
  ort_package: onnxruntime-gpu
  libraries: {cuda: "12.8"}
  cache_root: /var/cache/ortpolicy
  labels: {ring: stable}
devices:
  - {id: cpu, type: cpu, vendor: intel, name: Xeon Gold 6326}
  - id: "gpu:0000:17:00.0"
    type: gpu
    vendor: nvidia
    vendor_id: 0x10de
    product_id: 0x27b8
    name: NVIDIA L4
    arch: sm_89
    capability: "8.9"
    discrete: true
    memory: 22GiB
    driver: 570.124.06
  - id: "gpu:0000:ca:00.0"
    type: gpu
    vendor: nvidia
    vendor_id: 0x10de
    product_id: 0x27b8
    name: NVIDIA L4
    arch: sm_89
    capability: "8.9"
    discrete: true
    memory: 22GiB
    driver: 570.124.06
ep_devices:
  - {ep: CPUExecutionProvider, device: cpu, vendor: microsoft, plugin: false}
  - {ep: CUDAExecutionProvider, device: "gpu:0000:17:00.0", vendor: nvidia, plugin: false, options: {device_id: 0}}
  - {ep: CUDAExecutionProvider, device: "gpu:0000:ca:00.0", vendor: nvidia, plugin: false, options: {device_id: 1}}
  - {ep: TensorrtExecutionProvider, device: "gpu:0000:17:00.0", vendor: nvidia, plugin: false, options: {device_id: 0}}
  - {ep: TensorrtExecutionProvider, device: "gpu:0000:ca:00.0", vendor: nvidia, plugin: false, options: {device_id: 1}}
