"""Epoch seconds as people read them, in UTC."""

from datetime import UTC, datetime

DAY = 86_400


def day(epoch_seconds: int | None) -> str | None:
    if epoch_seconds is None:
        return None
    return f"{datetime.fromtimestamp(epoch_seconds, UTC):%Y-%m-%d}"


def instant(epoch_seconds: int) -> str:
    return moment(datetime.fromtimestamp(epoch_seconds, UTC))


def moment(when: datetime) -> str:
    return f"{when.astimezone(UTC):%Y-%m-%d %H:%M} UTC"
