"""The `toolkit` command. Each command imports what it needs when it runs, so that help and predict start fast."""

import os
import sys

import typer

from toolkit.cli import analysis, building, devices, predicting, profile
from toolkit.cli.terminal import printable

app = typer.Typer(
    help="Fast text classification for edge devices: a gate that skims and an LSTM that shuttles.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    building.demo,
    building.train,
    building.export,
    building.parity,
    building.calibrate,
    predicting.predict,
    predicting.explain,
    predicting.serve,
    profile.profile,
    analysis.sweep,
    analysis.analyse,
    devices.build,
    devices.doctor,
):
    app.command()(command)
app.command("eval")(analysis.evaluate)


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
