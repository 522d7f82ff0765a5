"""The two levels of the IR: programs of tensors, and kernels of scalar expressions."""
