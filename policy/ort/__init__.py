"""This is the one door to ONNX Runtime. Only `private.py` knows its private names."""
