"""Rewrites of a whole program. None changes a result beyond rounding."""
