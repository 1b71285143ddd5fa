"""Every call into onnxruntime: plugins, sessions and their verification."""
