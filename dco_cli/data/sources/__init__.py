"""Public archives of ERA5."""
