"""A-MEM (Xu et al., arXiv 2502.12110): a note per turn, linked and revised as turns arrive."""

from memory_toolkits.layers.amem.layer import AMem
from memory_toolkits.layers.amem.steps import AMemConfig

__all__ = ["AMem", "AMemConfig"]
