"""The default backend: ONNX Runtime on the CPU."""
