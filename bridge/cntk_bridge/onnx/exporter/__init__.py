"""From a graph's nodes to an ONNX model."""
