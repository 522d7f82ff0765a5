"""ONNX files. The importer builds graphs with CNTKLib's functions, so this package lies above the API."""
