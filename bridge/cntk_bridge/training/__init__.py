"""Schedules, learners, trainers and progress."""
