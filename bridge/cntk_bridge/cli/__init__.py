"""What the command shows: a model's tables and graph, and the state of the installation."""
