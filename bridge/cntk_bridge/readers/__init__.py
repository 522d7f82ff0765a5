"""Sources of minibatches."""
