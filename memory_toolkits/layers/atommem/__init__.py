"""AtomMem: atomic facts, events and temporal profiles (Yao et al., arXiv 2606.19847)."""
