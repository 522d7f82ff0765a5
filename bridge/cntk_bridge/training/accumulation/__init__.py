"""Gradient accumulation: a step in micro-batches, on one worker or several."""
