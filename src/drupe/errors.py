"""Exceptions whose message is shown to the user, without a traceback."""


class DrupeError(Exception):
    """An input could not be used. The message names the input and the cause. Commands exit with status 1."""


class UsageError(DrupeError):
    """An argument or option is invalid. Commands exit with status 2."""
