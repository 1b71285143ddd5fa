# Choose the backend of AMD's EP for each model and GPU architecture. The rows are made up.
#
# `ortpolicy model FILE` shows a model's signature, and `ortpolicy tune` writes rows from measurements.
# A model that no row names stays on `auto`, where the EP chooses.
version: 1
include: [builtin:default]

backends:
  - id: measured
    when: {ep.name: amdgpu, host.os: windows}
    table: backends.csv
