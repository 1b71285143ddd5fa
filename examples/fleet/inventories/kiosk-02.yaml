# A made-up machine: a kiosk with AMD's integrated graphics.
version: 1
kind: inventory
host:
  name: kiosk-02
  os: windows
  arch: x86_64
  cpus: 16
  cpus_limited: false
  memory: 32GiB
  cpu_flags: [avx2, avx512f, avx512_vnni]
  ort_version: 1.27.0
  ort_package: onnxruntime
  cache_root: 'C:\ProgramData\ortpolicy'
  labels: {ring: canary}
devices:
  - {id: cpu, type: cpu, vendor: amd, name: Ryzen AI 9 HX 370}
  - id: "gpu:0000:65:00.0"
    type: gpu
    vendor: amd
    vendor_id: 0x1002
    product_id: 0x150e
    name: Radeon 890M
    arch: gfx1150
    discrete: false
    memory: 16GiB
    driver: 32.0.21013.1000
ep_devices:
  - {ep: CPUExecutionProvider, device: cpu, vendor: microsoft, plugin: false}
  - {ep: AMDGPUExecutionProvider, device: "gpu:0000:65:00.0", vendor: amd, plugin: true, options: {device_id: 0}}
