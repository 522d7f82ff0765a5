"""CNTK's random streams, bit for bit."""
