"""This layer reads ONNX files, manifests, packages and folders into a `Model`."""
