"""Bayesian model-based geostatistics: maps and district estimates from survey clusters.

Names are imported when first used, so that `import mbgpy` loads nothing heavy.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
