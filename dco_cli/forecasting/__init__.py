"""Querying a run at any grid or point."""
