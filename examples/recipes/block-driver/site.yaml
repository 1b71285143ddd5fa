# Keep models off a range of drivers. The fault is made up.
version: 1
include: [builtin:default]

devices:
  - id: bad-npu-drivers
    # Each vendor numbers its drivers differently on each OS, so name both.
    when:
      host.os: windows
      device.vendor: intel
      device.type: npu
      device.driver: {gte: 32.0.100.3000, lt: 32.0.100.4023}
    # A driver whose version could not be read may be one of them.
    if_unknown: match
    deny: these drivers give wrong results
    link: https://tickets.example/OPS-12
