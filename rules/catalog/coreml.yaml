# Core ML, which is part of ONNX Runtime's macOS wheel. The chosen device sets `MLComputeUnits`.
version: 1
catalog:
  CoreMLExecutionProvider:
    vendor: apple
    hardware:
      - {type: gpu, vendor: apple}
      - {type: npu, vendor: apple}
    address: {option: MLComputeUnits, by_type: {gpu: CPUAndGPU, npu: CPUAndNeuralEngine}, several: ALL}
    default_device:  # Without the option it uses all compute units, and the plan names the GPU.
      - {option: MLComputeUnits, matches: CPUAndNeuralEngine, takes: npu}
      - {takes: gpu}
    several_devices: true
    integer_bits: 31  # The EP converts int64 inputs and weights to int32.
    builtin: {package: onnxruntime}
    genai: {name: CoreMLExecutionProvider}
    tune:
      - {option: ModelFormat, values: MLProgram}
      - {option: SpecializationStrategy, values: FastPrediction}
    options:
      AllowLowPrecisionAccumulationOnGPU: boolean
      EnableOnSubgraphs: boolean
      ModelCacheDirectory: folder
      ModelFormat: [MLProgram, NeuralNetwork]
      ProfileComputePlan: boolean
      RequireStaticInputShapes: boolean
      SpecializationStrategy: [Default, FastPrediction]
