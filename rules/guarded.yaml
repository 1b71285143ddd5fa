# builtin:guarded: builtin:default, with a probe and a guard for every EP but the CPU's, even one that a program asked for.
version: 1
include: [builtin:default]

options:
  - id: builtin.guarded
    when: {ep.name: {not: cpu}}
    probe: true
    guard: true
