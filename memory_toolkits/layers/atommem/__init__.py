"""AtomMem: atomic facts, events and temporal profiles (Yao et al., arXiv 2606.19847)."""

from memory_toolkits.layers.atommem.config import AtomMemConfig
from memory_toolkits.layers.atommem.layer import AtomMem

__all__ = ["AtomMem", "AtomMemConfig"]
