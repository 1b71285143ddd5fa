# A made-up machine: a small virtual machine with no accelerator.
version: 1
kind: inventory
host:
  name: vm-01
  os: linux
  arch: x86_64
  cpus: 4
  cpus_limited: false
  memory: 16GiB
  cpu_flags: [avx2]
  ort_version: 1.24.4
  ort_package: onnxruntime
  cache_root: /var/cache/ortpolicy
  labels: {ring: stable}
devices:
  - {id: cpu, type: cpu, vendor: amd, name: EPYC 7R32}
ep_devices:
  - {ep: CPUExecutionProvider, device: cpu, vendor: microsoft, plugin: false}
