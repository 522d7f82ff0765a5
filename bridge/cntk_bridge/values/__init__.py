"""Shapes, devices and the containers of data."""
