"""What a model is asked about held-out events."""

from typing import Final, Literal

Question = Literal["next visit", "next event", "first visit"]
NEXT_VISIT: Final = "next visit"
"""What a user takes in a held-out slice, given their events before it."""
NEXT_EVENT: Final = "next event"
"""A user's last event in the slice, given their earlier ones in it as fresh events."""
FIRST_VISIT: Final = "first visit"
"""The next visit of a user who has no earlier event."""


def main_question(sessions: bool) -> Question:
    return NEXT_EVENT if sessions else NEXT_VISIT
