"""Showing and recording the progress of training."""
