# A made-up model: a language model. With its hashes declared, its files need not exist.
version: 1
kind: model
name: chat
arch: llama
variants:
  - name: fp16
    precision: fp16
    size: 15GiB
    files:
      - path: chat/fp16.onnx
        sha256: d30eb13cb0cd4b24ba4ddb40db818ecd926d020ee02f0a01610be0a36defe695
  - name: int4
    precision: int4
    size: 4400MiB
    files:
      - path: chat/int4.onnx
        sha256: 964dc38088904b34b091f76fe5da4e56248b8483cc46a43366212e1d41588de6
