"""HybridRAG: turns ranked by meaning, words, neighbourhood, speaker and date, with no LLM call."""

from memory_toolkits.layers.hybrid.layer import HybridRAG

__all__ = ["HybridRAG"]
