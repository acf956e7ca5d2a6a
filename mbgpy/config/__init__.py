"""The TOML config of `mbgpy run`, `check` and `compare`."""

from mbgpy.config.reading import read_config
from mbgpy.config.schema import Candidate, Config, CovariateFolder

__all__ = ["Candidate", "Config", "CovariateFolder", "read_config"]
