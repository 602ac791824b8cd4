"""Where a long job reports what it is doing."""

from collections.abc import Iterable
from typing import TypeVar

T = TypeVar("T")


class Progress:
    """Shows nothing. The command line passes a subclass that writes to standard error."""

    def note(self, line: str) -> None:
        """A finding or a finished step."""

    def track(self, steps: Iterable[T], description: str) -> Iterable[T]:
        """Yield the steps of a long loop."""
        return steps
