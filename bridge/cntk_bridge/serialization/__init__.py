"""Models and checkpoints as files, in terms of nodes."""
