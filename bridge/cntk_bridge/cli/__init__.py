"""The `cntk-bridge` command: inspects and converts models, and checks the installation."""
