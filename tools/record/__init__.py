"""Runs scenarios written for `cntk_bridge` on the real CNTK 2.7; see docs/internals/testing.md."""
