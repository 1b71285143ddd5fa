# Try TensorRT on 5% of the hosts.
#
# `host.bucket` runs from 0 to 99 and comes from the host's name alone, so a host stays in the canary
# across restarts, and raising the number only adds hosts.
version: 1
include: [builtin:default]

devices:
  - id: tensorrt-canary
    when:
      ep.name: tensorrt
      any:
        - host.bucket: {lt: 5}
        - host.labels.ring: canary  # a volunteer: ORTPOLICY_LABELS=ring=canary
    prefer: trying TensorRT before the whole fleet gets it

options:
  - id: tensorrt-safety-net
    when: {ep.name: tensorrt}
    # Build the session in a child process first, so that a crash falls back to CUDA.
    probe: {timeout: 600}
    with_providers: [cuda]
