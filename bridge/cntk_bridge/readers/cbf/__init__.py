"""CNTK's binary format."""
