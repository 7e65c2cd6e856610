"""ONNX export, quantization, profiling, and the loading of stored weights."""
