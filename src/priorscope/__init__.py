"""Which priors matter, and how far can the results move?

The names are in ``__init__.pyi``. Each is imported on first use, so that ``priorscope --help`` is instant.
"""

import lazy_loader

from priorscope.core.version import VERSION

__version__ = VERSION
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
