"""ONNX files, manifests, packages and folders, read into a Model."""
