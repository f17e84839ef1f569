"""The exceptions. Each means that a whole request failed, and says the cause and the remedy."""


class StackpeekError(Exception):
    """The base of all that stackpeek raises."""


class NoSuchProcessError(StackpeekError):
    """The process does not exist, or has exited."""


class PermissionDeniedError(StackpeekError):
    """A right is missing. The message says which."""


class BadFileError(StackpeekError):
    """A file cannot be opened, is not of the expected format, or is damaged."""


class BadAddressError(StackpeekError, ValueError):
    """Something given as an address is not a whole number from 0 to 2**64 - 1."""


class UnsupportedError(StackpeekError):
    """The target is of a kind that stackpeek cannot read."""


class TimedOutError(StackpeekError):
    """The time was up before there was any answer."""


class StackpeekWarning(UserWarning):
    """The answer is poorer than it could be, as when a debug file does not match."""
