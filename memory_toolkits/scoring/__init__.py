"""Metrics, prompts, judges and statistics."""
