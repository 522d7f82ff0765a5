"""From nodes to compiled plans, and from Values to their runs."""
