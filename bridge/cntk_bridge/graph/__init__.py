"""The private graph of variables and operations. It holds no arithmetic."""
