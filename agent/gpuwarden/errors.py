"""Errors that are shown to users as one line, with no traceback."""


class UserError(Exception):
    """Something that the user can mend. The message names the cause and the remedy."""

    exit_code = 1


class BadInputError(UserError):
    """A bad argument, setting or file."""

    exit_code = 2
