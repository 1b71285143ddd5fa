# builtin:amdgpu-routing states as rules how AMD's umbrella EP picks its backend under `auto`.
#
# It lacks one step: the table of measured models inside the EP. Choosing a backend here bypasses
# that table, so put your own in front (`ortpolicy table import` reads AMD's header):
#
#   include: [builtin:amdgpu-routing]
#   backends:
#     - id: measured
#       when: {ep.name: amdgpu, host.os: windows, context.framework: {not: webnn}}
#       table: amd.csv
version: 1
include: [builtin:default]

context:
  framework: {description: "The framework that asks for the session, such as webnn"}

backends:
  - id: builtin.amdgpu-webnn
    when: {ep.name: amdgpu, host.os: windows, context.framework: webnn}
    backend: directx
  - id: builtin.amdgpu-halo-llm
    when: {ep.name: amdgpu, device.arch: {prefix: gfx1151}, model.arch: llm, context.framework: {not: webnn}}
    backend: [hip, migraphx]  # Releases before 2610 have no HIP.
  - id: builtin.amdgpu-gfx117
    when: {ep.name: amdgpu, host.os: windows, device.arch: {prefix: gfx117}}
    backend: directx
  - id: builtin.amdgpu-gfx11-gfx12
    when: {ep.name: amdgpu, device.arch: {prefix: [gfx11, gfx12]}}
    backend: migraphx
  # The EP knows its GPU's architecture even where discovery does not, so it then stays on `auto`.
  - id: builtin.amdgpu-other-gpus
    when: {ep.name: amdgpu, host.os: windows, device.arch: {known: true}}
    backend: directx
  - id: builtin.amdgpu-no-directx
    description: Only Windows builds have DirectX; the others run MIGraphX in its place.
    when: {ep.name: amdgpu, host.os: {not: windows}}
    backend: migraphx
