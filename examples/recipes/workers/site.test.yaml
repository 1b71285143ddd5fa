version: 1
kind: test
policy: site.yaml

x-case: &of-four
  inventory: ../../fleet/inventories/server-01.yaml
  model: ../../fleet/models/speech.yaml
  workers: 4

cases:
  - <<: *of-four
    name: worker 0 has the first card, half its memory and a quarter of the CPUs
    worker: 0
    expect:
      ep: cuda
      device: "gpu:0000:17:00.0"
      provider_options: {device_id: 0, gpu_mem_limit: 10GiB}
      session: {intra_op_num_threads: 8}

  - <<: *of-four
    name: worker 1 has the second card
    worker: 1
    expect: {device: "gpu:0000:ca:00.0", provider_options: {device_id: 1}}

  - <<: *of-four
    name: worker 2 shares the first
    worker: 2
    expect: {device: "gpu:0000:17:00.0"}

  - <<: *of-four
    name: worker 3 shares the second
    worker: 3
    expect: {device: "gpu:0000:ca:00.0"}
