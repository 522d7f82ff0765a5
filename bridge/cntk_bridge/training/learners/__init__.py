"""Learners: their update rules, options and state."""
