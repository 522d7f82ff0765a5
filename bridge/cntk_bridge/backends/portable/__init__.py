"""Routines that are written once, and generated for every back end."""
