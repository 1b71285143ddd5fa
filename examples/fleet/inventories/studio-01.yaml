# A made-up machine: a workstation with a large AMD APU.
version: 1
kind: inventory
host:
  name: studio-01
  os: windows
  arch: x86_64
  cpus: 16
  cpus_limited: false
  memory: 64GiB
  cpu_flags: [avx2, avx512f, avx512_vnni]
  ort_version: 1.27.0
  ort_package: onnxruntime
  cache_root: 'C:\ProgramData\ortpolicy'
  labels: {ring: stable}
devices:
  - {id: cpu, type: cpu, vendor: amd, name: Ryzen AI Max+ 395}
  - id: "gpu:0000:65:00.0"
    type: gpu
    vendor: amd
    vendor_id: 0x1002
    product_id: 0x1586
    name: Radeon 8060S
    arch: gfx1151
    discrete: false
    memory: 48GiB
    driver: 32.0.21013.1000
ep_devices:
  - {ep: CPUExecutionProvider, device: cpu, vendor: microsoft, plugin: false}
  - {ep: AMDGPUExecutionProvider, device: "gpu:0000:65:00.0", vendor: amd, plugin: true, options: {device_id: 0}}
