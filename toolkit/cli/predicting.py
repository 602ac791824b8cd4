"""The commands that classify."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from toolkit.cli import options as o
from toolkit.cli import terminal
from toolkit.cli.terminal import say


def predict(
    bundle: o.BundlePath,
    texts: Annotated[list[str] | None, Argument(metavar="[TEXT]...")] = None,
    source: Annotated[
        str | None, Option("--input", help="A file of records, or - for standard input.")
    ] = None,
    output: Annotated[
        Path | None, Option(help="A .jsonl, .csv or .tsv file, in place of standard output.")
    ] = None,
    force: o.Overwrite = False,
    top_k: Annotated[
        int | None, Option(min=1, help="Give the scores of only this many labels, best first.")
    ] = None,
    stage: o.Stage = "cascade",
    R: o.Window = None,
    N: o.Shuttles = None,
    backend: o.Backend = None,
    threads: o.Threads = 1,
    encoding: o.Encoding = None,
    no_header: o.NoHeader = False,
    text_columns: o.TextColumns = None,
    as_json: Annotated[bool, Option("--json", help="The output is JSON Lines with or without this.")] = False,
) -> None:
    """Classify texts: one JSON object a line, in order. Exits 2 at the end if any record was refused."""
    from toolkit.data import DataFile
    from toolkit.predicting import predict_to
    from toolkit.runtime import Classifier, InputError

    if bool(texts) == (source is not None):
        raise InputError("Give either texts or --input FILE (or --input - for standard input).")
    with Classifier.load(bundle, backend, threads, R=R, N=N) as classifier:
        outcome = predict_to(
            classifier,
            texts or DataFile(source or "", encoding, no_header),
            output,
            stage=stage,
            top_k=top_k,
            text_columns=text_columns or (),
            force=force,
            progress=terminal.progress(),
        )
    if output:
        terminal.note(
            f"Wrote {outcome.records:,} results to {output}, with backend {classifier.backend.name}."
        )
    if outcome.refused:
        raise InputError(
            f"{outcome.refused:,} of {outcome.records:,} records were refused; each has an error field."
        )


def serve(
    bundle: o.BundlePath,
    host: Annotated[
        str,
        Option(help="The address to listen on. There is no authentication, so open it to others with care."),
    ] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 picks a free port.")] = 8000,
    backend: o.Backend = None,
    threads: o.Threads = 1,
    as_json: o.AsJson = False,
) -> None:
    """Answer HTTP requests, in Hugging Face's text-classification protocol or with whole predictions."""
    from toolkit import serving
    from toolkit.runtime import Classifier

    def announce(url: str) -> None:
        terminal.show({"url": url}, as_json, lambda _: say(f"Serving {bundle} at {url}. Ctrl-C stops it."))
        sys.stdout.flush()

    with Classifier.load(bundle, backend, threads, progress=terminal.progress()) as classifier:
        serving.serve(classifier, host, port, announce)
