# From the root of the checkout: docker build -f examples/kubernetes/Dockerfile -t registry.example/encoder:1 .
FROM python:3.13-slim
# On NVIDIA's GPUs, build with --build-arg EXTRA=gpu.
ARG EXTRA=cpu
RUN --mount=target=/source,rw pip install --no-cache-dir "/source[$EXTRA,metrics]" fastapi filelock uvicorn
WORKDIR /app
COPY examples/fastapi/service.py ./
# Put your own model here, or mount it.
COPY policy/api/demo.onnx model.onnx
USER 65532:65532
