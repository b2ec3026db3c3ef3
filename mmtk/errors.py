"""Errors that the user can fix."""


class MmtkError(Exception):
    """A one-line message that names the file, the location and the fix. The command line exits with 1."""


class UsageError(MmtkError):
    """Options that are out of range or incompatible. The command line exits with 2."""
