"""Benchmark long-term memory layers for LLM agents.

`__init__.pyi` lists the public names. Each is imported when it is first used.
"""

import lazy_loader

from memory_toolkits.core import plugins as _plugins

_plugins.IMPORTS.start()

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
