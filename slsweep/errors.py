"""The error that users see for input that they can mend."""


class InputError(ValueError):
    """Bad input, with a message that names the cause. The commands print that message, and exit with status 2.

    Examples
    --------
    >>> import slsweep
    >>> try:
    ...     slsweep.CurieWeiss(10, beta=-1)
    ... except slsweep.InputError as error:
    ...     print(error)
    beta must be one finite number, 0 or more, not -1
    """
