"""A memory system in another process, reached over HTTP."""

from memory_toolkits.layers.remote.client import RemoteConfig
from memory_toolkits.layers.remote.layer import Remote

__all__ = ["Remote", "RemoteConfig"]
