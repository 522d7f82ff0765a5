"""The version of both halves: the wheel and the .NET assembly are built with this number."""

__version__ = "0.1.0"
