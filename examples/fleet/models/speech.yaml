# A made-up model: speech to text. With its hashes declared, its files need not exist.
version: 1
kind: model
name: speech
arch: whisper
variants:
  - name: fp16
    precision: fp16
    size: 1480MiB
    files:
      - path: speech/fp16.onnx
        sha256: ec0764967a596e034abc95d3d6e2439474c86abf165356d94435f50b33a8476c
  - name: int8
    precision: int8
    size: 760MiB
    files:
      - path: speech/int8.onnx
        sha256: b1df28061d9ff02d8333ceb09fe26877e5d5329787c4338ba82d1154b24c0fcb
