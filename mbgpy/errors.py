"""The two exceptions that mbgpy raises."""


class InputError(ValueError):
    """The data or settings cannot be used; the message names the place and the remedy.

    Examples
    --------
    >>> issubclass(InputError, ValueError)
    True
    """


class FitError(RuntimeError):
    """A fit did not converge, so there is no result; the message names a remedy.

    Examples
    --------
    >>> issubclass(FitError, RuntimeError)
    True
    """
