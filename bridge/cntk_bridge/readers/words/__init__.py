"""From a text file to co-occurrence minibatches, and from trained tables to word vectors."""
