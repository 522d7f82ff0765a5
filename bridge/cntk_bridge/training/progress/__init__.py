"""Ready-made progress displays: a bar, and TensorBoard's event files."""
