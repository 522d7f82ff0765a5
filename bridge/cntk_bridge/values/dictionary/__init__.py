"""CNTKDictionary, and the protobuf files that hold one."""
