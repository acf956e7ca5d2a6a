from . import datasets as datasets
from . import folds as folds
from .errors import FitError as FitError
from .errors import InputError as InputError
from .io.collapse import collapse_to_clusters as collapse_to_clusters
from .io.output import write_raster as write_raster
from .io.output import write_table as write_table
