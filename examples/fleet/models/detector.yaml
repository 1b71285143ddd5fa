# A made-up model: an object detector. With its hashes declared, its files need not exist.
version: 1
kind: model
name: detector
arch: yolo
variants:
  - name: fp32
    precision: fp32
    size: 98MiB
    files:
      - path: detector/fp32.onnx
        sha256: 618af0d8cecca07eae6ce318395c57c607b00ca36dc60a245efd2b60047c3dab
  - name: int8
    precision: int8
    size: 25MiB
    files:
      - path: detector/int8.onnx
        sha256: 39d2128c0512e58ba2df987a9d51aa2e8737c4111186e374d74548c10e4010aa
