"""Who rated what, as data for recommenders."""
