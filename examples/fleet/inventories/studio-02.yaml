# A made-up machine: a workstation with a discrete AMD card.
version: 1
kind: inventory
host:
  name: studio-02
  os: windows
  arch: x86_64
  cpus: 16
  cpus_limited: false
  memory: 32GiB
  cpu_flags: [avx2, avx512f, avx512_vnni]
  ort_version: 1.27.0
  ort_package: onnxruntime
  cache_root: 'C:\ProgramData\ortpolicy'
  labels: {ring: stable}
devices:
  - {id: cpu, type: cpu, vendor: amd, name: Ryzen 7 9700X}
  - id: "gpu:0000:65:00.0"
    type: gpu
    vendor: amd
    vendor_id: 0x1002
    product_id: 0x7550
    name: Radeon RX 9070
    arch: gfx1201
    discrete: true
    memory: 16GiB
    driver: 32.0.21013.1000
ep_devices:
  - {ep: CPUExecutionProvider, device: cpu, vendor: microsoft, plugin: false}
  - {ep: AMDGPUExecutionProvider, device: "gpu:0000:65:00.0", vendor: amd, plugin: true, options: {device_id: 0}}
