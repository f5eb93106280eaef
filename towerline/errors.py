"""The one kind of error that users are shown without a traceback."""


class TowerlineError(Exception):
    """Something the user can put right. The message names the file, column or setting."""
