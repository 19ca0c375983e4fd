"""Ways to run a network over a window of views: torch, ONNX Runtime and TensorRT."""
