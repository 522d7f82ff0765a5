"""Importing ONNX: each operator is a formula over the functions of CNTKLib."""
