# builtin:guarded adds a probe and a guard to builtin:default, for every EP but the CPU EP.
# It checks even the EP that a program asked for.
version: 1
include: [builtin:default]

options:
  - id: builtin.guarded
    when: {ep.name: {not: cpu}}
    probe: true
    guard: true
