"""Every error that a user can cause. Anything else that escapes is a bug."""

from collections.abc import Iterator
from contextlib import contextmanager


class ToolkitError(Exception):
    """Bad input or set-up; the message names the cause. Commands exit with status 2."""


class InputError(ToolkitError, ValueError):
    """A text, file, option or output path that cannot be used."""


class BundleError(ToolkitError):
    """A bundle, run or reference that is missing, damaged or too new."""


class BackendError(ToolkitError):
    """A backend that cannot start, or that failed while running."""


class MissingExtraError(ToolkitError, ImportError):
    """An optional dependency that is not installed."""


class CheckFailedError(ToolkitError):
    """A parity check or latency budget that was not met. Commands exit with status 1."""


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Turn a failed import into an error that gives the install line."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f'{error.name} is not installed. In the shuttle-toolkit checkout, run: pip install ".[{extra}]"'
        ) from error
