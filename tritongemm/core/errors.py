"""The error for input that a user can mend."""


class InputError(ValueError):
    """A bad file or option. The message names the file, the place and the cause, and is shown with no traceback."""
