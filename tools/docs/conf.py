"""Sphinx's settings."""

from cntk_bridge.version import __version__

project = "cntk-bridge"
release = __version__
extensions = ["myst_parser"]

myst_heading_anchors = 4
# Docstrings put code between single backticks.
default_role = "code"
# They also spell out options such as --draw, which must not become dashes.
smartquotes = False
toc_object_entries_show_parents = "hide"
python_maximum_signature_line_length = 100

html_theme = "furo"
html_title = f"{project} {release}"
html_copy_source = False
html_show_copyright = False
