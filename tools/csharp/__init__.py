"""Generates the public classes of the .NET assembly from tools/api and the Python package."""
