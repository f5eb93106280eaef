from tests.platforms.commands import account  # noqa: F401
