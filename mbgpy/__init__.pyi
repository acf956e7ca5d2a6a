from . import folds as folds
from .errors import FitError as FitError
from .errors import InputError as InputError
