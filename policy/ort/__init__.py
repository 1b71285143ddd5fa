"""The one door to ONNX Runtime. No other folder imports it, and only `private.py` knows its private names."""
