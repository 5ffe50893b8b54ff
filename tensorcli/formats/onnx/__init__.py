"""ONNX models and lone tensors. They are only read, and without the onnx package, which loads all of one."""
