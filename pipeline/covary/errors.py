"""Errors that a user can act on. The command line prints them without a traceback."""


class CovaryError(Exception):
    """The base of every error that names its own place and cause."""


class ConfigError(CovaryError, ValueError):
    """A setting is unknown, out of range or does not fit the stored state."""


class InputError(CovaryError, ValueError):
    """Input cannot be used."""


class StateError(CovaryError):
    """Stored state is missing, damaged, in use or cannot be written."""


class GapError(CovaryError):
    """Records that were never read have gone from the log."""


class UnavailableError(CovaryError):
    """A broker or cluster does not answer. Waiting may mend it."""
