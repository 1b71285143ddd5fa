# builtin:default is what ortpolicy does until you say otherwise.
#
# Your own rules come before these, and within a section the earlier rule wins.
# To drop one of these, name it under `disable:`.
version: 1

context:
  goal: {values: [performance, efficiency], default: performance, description: What to rank devices for}

devices:
  # A `deny` removes candidates. A candidate is one EP, on one device, with one variant of the model.
  - id: builtin.virtual-device
    when: {device.virtual: {known: true, not: false}}
    deny: a virtual device can compile a model, but not run it
  - id: builtin.basic-render-driver
    when: {device.type: gpu, device.vendor_id: 0x1414, device.product_id: 0x008c}
    deny: Microsoft's Basic Render Driver is software, not a GPU
  - id: builtin.server-display
    when: {device.type: gpu, device.vendor_id: [0x1a03, 0x102b]}  # These are ASPEED and Matrox.
    deny: a server's display chip cannot run models
  - id: builtin.ryzenai-own-models
    when: {ep.name: ryzenai, model.ep: {known: false}}
    deny: Ryzen AI's EP runs only the models that were built for it
  # A test on an unknown fact is unknown, and the rule is then skipped with a warning.
  # `known: true` skips it quietly.
  - id: builtin.too-small
    when:
      device.type: [gpu, npu]
      model.memory: {known: true}
      device.memory: {known: true, lt: "${model.memory}"}
    deny: the model does not fit in the device's memory

  # Every other rule is a sort key. An earlier key outranks all later ones.
  - id: builtin.as-asked
    description: Under `ortpolicy run`, a program runs where it asked to.
    order: {caller.rank: lowest}
  - id: builtin.no-headroom
    when: {device.type: [gpu, npu], model.room: {known: true}, device.memory: {known: true, lt: "${model.room}"}}
    avoid: the model would leave the device no memory to work in
  - id: builtin.device-in-use
    when: {device.type: [gpu, npu], model.room: {known: true}, device.free_memory: {known: true, lt: "${model.room}"}}
    avoid: others have filled the device
  - id: builtin.coreml-on-request
    when: {ep.name: coreml, model.ep: {known: false}}
    avoid: Core ML may compute in fp16, and fails on some models; `ortpolicy tune` shows whether it is right and faster
  - id: builtin.performance
    when: {context.goal: performance}
    order:
      - {device.type: gpu, device.discrete: true}
      - {device.type: gpu}
      - {device.type: npu}
  - id: builtin.efficiency
    when: {context.goal: efficiency}
    order:
      - {device.type: npu}
      - {device.type: gpu, device.discrete: false}
      - {device.type: gpu}
  - id: builtin.qnn-on-cpu
    when: {ep.name: qnn, device.type: cpu}
    avoid: QNN lists the CPU, but runs there only if it is given a backend

# These rules rank after those under `devices`, so the kind of device is chosen first.
# Your own `variants` rules come before these. Variants that still tie keep the order of their manifest.
variants:
  # On a CPU without VNNI, ONNX Runtime's fastest int8 kernels can overflow. `builtin.exact-int8` avoids them
  # through a graph optimisation, which a program can turn off. Before ONNX Runtime 1.30, that optimisation
  # also misses weights that have no zero point, or aborts the process on them.
  - id: builtin.int8-overflow
    when:
      ep.name: cpu
      all:
        - &may-overflow
          model.precision: int8
          model.as_asked: false
          host.arch: x86_64
          any: [{host.cpu_flags: {known: false}}, {host.cpu_flags: {not: [avx512_vnni, avx_vnni]}}]
      any:
        - {model.no_zero_point: true, host.ort_version: {lt: 1.30}}
        - {caller.optimization: [ORT_DISABLE_ALL, ORT_ENABLE_BASIC]}
    deny: its int8 arithmetic could overflow on this CPU, and ONNX Runtime cannot prevent that here
  - id: builtin.ep-choice
    when: {model.ep_choice: false}
    avoid: the EP picked another variant
  - id: builtin.verdict
    order: {model.compatibility: [optimal, prefer_recompilation, not_applicable]}
  - id: builtin.keep-precision
    description: a lower precision comes after the same variant on another EP
    order:
      - any: [{model.precision_drop: 0}, {model.ep_choice: true}]
      - {model.precision_drop: 1}
      - {model.precision_drop: 2}
  - id: builtin.cpu-ep
    when: {device.type: cpu, ep.name: {not: cpu}, model.ep: {known: false}}
    avoid: not measured against the CPU EP; `ortpolicy tune` shows whether it is right and faster
  # The EP of the device's own vendor comes first, then another vendor's, and then ONNX Runtime's generic ones.
  - id: builtin.vendor-ep
    order:
      - {ep.vendor: "${device.vendor}"}
      - {ep.vendor: {not: microsoft}}
  - id: builtin.cuda-before-tensorrt
    when: {ep.name: [tensorrt, nvtensorrtrtx]}
    avoid: TensorRT builds an engine first, which can take minutes
  - id: builtin.more-memory
    order: {device.memory: highest}
  - id: builtin.other-cpu
    when:
      device.type: cpu
      model.metadata.made_for_cpu: {known: true}
      not: {any: [{host.arch: "${model.metadata.made_for_cpu}"}, {host.cpu_flags: "${model.metadata.made_for_cpu}"}]}
    avoid: the variant was quantised for another kind of CPU

# Every matching rule contributes, and for each key the earlier rule wins.
options:
  - id: builtin.guard
    description: Whatever ortpolicy itself chose, it checks. A rule of yours can turn this off.
    when: {ep.name: {not: cpu}, caller.first_choice: {not: true}}
    guard: true

  - id: builtin.threads
    description: ONNX Runtime counts the machine's cores, not the container's or the worker's share.
    when: {host.cpus_limited: true}
    yields_to: config.session.intra_op_thread_affinities  # ONNX Runtime needs one affinity for each thread.
    session: {intra_op_num_threads: "${host.threads}"}

  # After a run, ONNX Runtime's threads spin for tens of milliseconds, on cores that the program needs.
  - id: builtin.brief-spinning
    description: Waking threads would cost a small model more than its run.
    when: {model.size: {lt: 4MiB}, host.ort_version: {gte: 1.26}}
    yields_to: &spinning [config.session.*spin*]  # Any such setting of the program's, or of yours, stands.
    config: {session.intra_op.spin_duration_us: 100}  # On some CPUs the spin lasts six times as long.
  - id: builtin.stop-spinning
    when: {model.size: {gte: 4MiB}}
    yields_to: *spinning
    config: {session.force_spinning_stop: true}

  - id: builtin.exact-int8
    description: A program's own file keeps the faster kernels, which may overflow.
    when: *may-overflow
    config: {session.x64quantprecision: true}

  - id: builtin.probe-doubtful-cuda
    description: The wheel does not suit the driver or the card, or cuDNN is missing. A session may build and then fail.
    when:
      ep.name: [cuda, tensorrt]
      host.libraries.ort_cuda: {known: true}
      any:
        - {host.libraries.ort_cuda: {gte: 13}, host.libraries.cuda: {lt: 13}}
        - {host.libraries.ort_cuda: {gte: 13}, device.capability: {lt: 7.5}}
        - {host.libraries.cuda: {lt: 12}}
        - {host.libraries.cudnn: {known: false}}
    probe: true
  - id: builtin.cuda-behind-tensorrt
    description: Nodes that TensorRT refuses would go to the CPU. A program that asks for it has its own list.
    when: {ep.name: tensorrt, caller.rank: {known: false}}
    with_providers: [cuda]

  - id: builtin.webgpu-discrete
    description: WebGPU picks its own GPU, and only this option sways it.
    when: {ep.name: webgpu, device.discrete: true, caller.rank: {known: false}}
    provider_options: {powerPreference: high-performance}
  - id: builtin.webgpu-integrated
    when: {ep.name: webgpu, device.discrete: false, caller.rank: {known: false}}
    provider_options: {powerPreference: low-power}

  - id: builtin.openvino-precision
    description: On these CPUs OpenVINO would compute an fp32 model in bf16, without a word.
    when: {ep.name: openvino, device.type: cpu, host.cpu_flags: [avx512_bf16, amx_bf16]}
    yields_to: [provider_options.precision, provider_options.load_config.*.EXECUTION_MODE_HINT]
    provider_options: {load_config: {CPU: {INFERENCE_PRECISION_HINT: f32}}}

  # AMD's EP stays on `auto`, and routes by a table of its own that is keyed on this option.
  - id: builtin.amdgpu-family
    description: GenAI sends the family of its language models. AMD's rows for all others are by signature.
    when:
      ep.name: amdgpu
      model.arch: {known: true}
      any:
        - model.metadata.framework: genai
        - model.arch:
            prefix: [chatglm, decoder, ernie4, gemma, gpt2, gptoss, granite, hunyuandense, internlm, lfm2, llama, llm,
                     mistral, nemotron, olmo, phi, qwen, smollm, whisper]
    provider_options: {model_arch: "${model.arch}"}
  - id: builtin.amdgpu-signature
    when: {ep.name: amdgpu}
    provider_options: {model_arch: "${model.signature}"}

  # ${cache_dir} changes with the weights, EP, driver and options, so a cache is never stale.
  # A cache holds the weights. A model that was given as bytes may have been decrypted, so it gets none.
  - id: builtin.tensorrt-cache
    when: {ep.name: tensorrt, model.in_memory: false}
    yields_to:
      # Another folder is not named after the weights, so an engine in it could go stale.
      - provider_options.trt_engine_cache_path
      # The EP finds these files from its cache path.
      - provider_options.trt_int8_calibration_table_name
      - provider_options.trt_dump_ep_context_model
      - provider_options.trt_engine_decryption_enable
      - config.ep.context_enable
    provider_options:
      trt_engine_cache_enable: true
      trt_engine_cache_path: ${cache_dir}
      trt_timing_cache_enable: true
      trt_timing_cache_path: ${cache_dir}
  - id: builtin.tensorrt-rtx-cache
    when: {ep.name: nvtensorrtrtx, model.in_memory: false}
    provider_options: {nv_runtime_cache_path: "${cache_dir}"}
  - id: builtin.openvino-cache
    when: {ep.name: openvino, device.type: [gpu, npu], model.in_memory: false}
    yields_to: provider_options.cache_dir
    provider_options: {load_config: {GPU: {CACHE_DIR: "${cache_dir}"}, NPU: {CACHE_DIR: "${cache_dir}"}}}
  - id: builtin.migraphx-wheel-cache
    when: {ep.name: migraphx, ep.plugin: false, model.in_memory: false}
    provider_options: {migraphx_model_cache_dir: "${cache_dir}"}
  - id: builtin.amd-cache
    when:
      any: [{ep.name: [amdgpu, vitisai]}, {ep.name: migraphx, ep.plugin: true}]
      model.in_memory: false
    yields_to: provider_options.cacheDir  # This is VitisAI's older spelling.
    provider_options: {cache_dir: "${cache_dir}"}
  - id: builtin.vitisai-cache-on-disk
    when: {ep.name: vitisai, model.in_memory: false}
    yields_to: provider_options.encryption*  # Whoever encrypts the compiled model wants no other copy.
    provider_options: {enable_cache_file_io_in_mem: false}
  - id: builtin.coreml-cache
    when: {ep.name: coreml, model.in_memory: false}
    provider_options: {ModelCacheDirectory: "${cache_dir}"}
