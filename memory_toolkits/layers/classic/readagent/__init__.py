"""ReadAgent (Lee et al., arXiv 2402.09727): a gist of every page, and a few pages read again."""

from memory_toolkits.layers.classic.readagent.layer import ReadAgent
from memory_toolkits.layers.classic.readagent.pages import ReadAgentConfig

__all__ = ["ReadAgent", "ReadAgentConfig"]
