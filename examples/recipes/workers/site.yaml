# Four workers on two GPUs. Each worker says which it is:
#
#   ortpolicy.create_session("model.onnx", policy="site.yaml", worker=number, workers=4)
#
# Workers take turns over devices that tie on every rule, and builtin:default divides the CPUs among them.
version: 1
include: [builtin:default]

# Cards that differ in memory would not tie, and the larger would get every worker.
disable: [builtin.more-memory]

options:
  - id: half-a-card
    description: Two workers share each card, so neither may take all of its memory.
    when: {ep.name: cuda}
    provider_options: {gpu_mem_limit: 10GiB, arena_extend_strategy: kSameAsRequested}
