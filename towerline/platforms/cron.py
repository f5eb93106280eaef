"""Validated five-field cron, limited to the syntax that Kubeflow and Vertex read the same way."""

import re
from datetime import datetime
from itertools import islice, takewhile
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from towerline.errors import TowerlineError

_NAMES = "SUN|MON|TUE|WED|THU|FRI|SAT|JAN|FEB|MAR|APR|MAY|JUN|JUL|AUG|SEP|OCT|NOV|DEC"
_VALUE = rf"(\d+|{_NAMES})"
_TERM = rf"(\*|{_VALUE}(-{_VALUE})?)(/\d+)?"
_FIELD = re.compile(rf"{_TERM}(,{_TERM})*")


class Cron:
    """`expression` is the user's text, normalised to an equivalent that both platforms accept."""

    def __init__(self, text: str, time_zone: str = "UTC") -> None:
        self.time_zone = time_zone
        fields = text.upper().split()
        _check_form(text, fields)
        try:
            weekdays = CronSim(" ".join(fields), datetime.now()).weekdays
        except CronSimError as error:
            raise TowerlineError(f"--cron '{text}': {str(error).lower()}") from None
        if fields[4] != "*":
            # Ordinary cron also takes 7 for Sunday. Kubeflow's parser stops at 6.
            fields[4] = ",".join(str(day) for day in range(7) if weekdays & {day, day + 7})
        self.expression = " ".join(fields)

    def next_times(self, after: datetime | None = None) -> list[datetime]:
        """The next three firing times, in the cron's time zone."""
        start = (after or datetime.now()).astimezone(ZoneInfo(self.time_zone))
        return list(islice(CronSim(self.expression, start), 3))

    def runs_per_year(self) -> float:
        """Counted by days over a leap cycle, since a cron may fire every minute."""
        start = datetime(2027, 12, 31, 12)
        clock = CronSim(self.expression, start)
        midnights = CronSim(f"0 0 {self.expression.split(maxsplit=2)[2]}", start)
        days = len(list(takewhile(lambda day: day.year < 2032, midnights)))
        return days / 4 * len(clock.hours) * len(clock.minutes)


def _check_form(text: str, fields: list[str]) -> None:
    if len(fields) != 5:
        raise TowerlineError(
            f"--cron '{text}': write five fields (minute, hour, day, month, weekday), "
            f'such as "0 3 * * *" for 03:00 every day'
        )
    for field in fields:
        if not _FIELD.fullmatch(field):
            raise TowerlineError(
                f"--cron '{text}': '{field}' is not made of numbers, names, *, ranges and steps"
            )
    days = (fields[2], fields[4])
    if "*" not in days and any("*" in field for field in days):
        raise TowerlineError(
            f"--cron '{text}': schedulers disagree on a * step in the day or the weekday when "
            "both are given; write the days out, or leave one of the two as *"
        )
