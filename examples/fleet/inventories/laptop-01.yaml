# A made-up machine: an Intel laptop with an old NPU driver.
version: 1
kind: inventory
host:
  name: laptop-01
  os: windows
  arch: x86_64
  cpus: 8
  cpus_limited: false
  memory: 32GiB
  cpu_flags: [avx2, avx_vnni]
  ort_version: 1.27.0
  ort_package: onnxruntime
  cache_root: 'C:\ProgramData\ortpolicy'
  labels: {ring: stable}
devices:
  - {id: cpu, type: cpu, vendor: intel, name: Core Ultra 7 258V}
  - id: "gpu:0000:00:02.0"
    type: gpu
    vendor: intel
    vendor_id: 0x8086
    product_id: 0x64a0
    name: Arc 140V
    discrete: false
    memory: 16GiB
    driver: 32.0.101.7076
  - id: "npu:0000:00:0b.0"
    type: npu
    vendor: intel
    vendor_id: 0x8086
    product_id: 0x643e
    name: AI Boost
    arch: 4000
    memory: 16GiB
    driver: 32.0.100.3104
ep_devices:
  - {ep: CPUExecutionProvider, device: cpu, vendor: microsoft, plugin: false}
  - {ep: OpenVINOExecutionProvider, device: cpu, vendor: intel, plugin: true}
  - {ep: OpenVINOExecutionProvider, device: "gpu:0000:00:02.0", vendor: intel, plugin: true}
  - {ep: OpenVINOExecutionProvider, device: "npu:0000:00:0b.0", vendor: intel, plugin: true}
