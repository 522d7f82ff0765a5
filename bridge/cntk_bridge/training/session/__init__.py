"""TrainingSession: the training loop, with validation and checkpoints."""
