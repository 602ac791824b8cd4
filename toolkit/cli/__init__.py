"""The `toolkit` command. Each command imports what it needs when it runs, so that help and predict start fast."""

import os
import sys
from collections.abc import Callable

import typer

from toolkit.cli import (
    analysis,
    auditing,
    building,
    comparing,
    devices,
    evaluating,
    explaining,
    predicting,
    profile,
)
from toolkit.cli.terminal import printable

app = typer.Typer(
    help="Fast text classification for edge devices: a gate that skims and an LSTM that shuttles.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
_COMMANDS: dict[str, Callable[..., None]] = {
    "demo": building.demo,
    "audit": auditing.audit,
    "train": building.train,
    "export": building.export,
    "eval": evaluating.evaluate,
    "calibrate": building.calibrate,
    "compare": comparing.compare,
    "predict": predicting.predict,
    "explain": explaining.explain,
    "serve": predicting.serve,
    "parity": building.parity,
    "profile": profile.profile,
    "doctor": devices.doctor,
    "build": devices.build,
    "sweep": analysis.sweep,
    "analyse": analysis.analyse,
}
for name, command in _COMMANDS.items():
    app.command(name)(command)


def _fail(message: str, status: int) -> None:
    sys.stderr.write(f"Error: {printable(message)}\n")
    sys.exit(status)


def main() -> None:
    try:
        app()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # what is buffered may fail again
        _fail(f"{error.strerror or error}" + (f": {error.filename}" if error.filename else ""), 2)
    except Exception as error:
        from toolkit.runtime.errors import CheckFailedError, ToolkitError

        if not isinstance(error, ToolkitError):
            raise
        _fail(str(error), 1 if isinstance(error, CheckFailedError) else 2)
