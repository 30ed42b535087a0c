"""The errors of the functions and plans that are called by name."""


class InvalidProblemError(ValueError):
    """An argument breaks a rule, or a tensor does not match its plan."""


class UnsupportedError(RuntimeError):
    """The call makes sense, but there is no implementation for it."""


class OutOfBoundsError(IndexError, RuntimeError):
    """An index is out of bounds off the GPU. There some of PyTorch's ops raise one type, and some
    the other.
    """
