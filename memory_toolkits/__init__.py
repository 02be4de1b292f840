"""Benchmark long-term memory layers for LLM agents."""
