"""What the command shows of a model."""
