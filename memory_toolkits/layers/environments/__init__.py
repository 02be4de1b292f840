"""Runs a layer in another Python environment, whose libraries may conflict with ours."""
