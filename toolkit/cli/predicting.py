"""The commands that classify."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from toolkit.cli import options as o
from toolkit.cli import terminal
from toolkit.cli.terminal import printable, say

if TYPE_CHECKING:
    from toolkit.runtime import Explanation, Question

_READ, _PLAIN = "\x1b[1;33m", "\x1b[0m"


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


def _marked(found: "Explanation", colour: bool) -> str:
    """The text with `[1 ... 1]` around each window."""
    parts: list[str] = []
    before: list[int] = []
    for text, numbers in [*found.stretches(), ("", [])]:
        parts += [f" {number}]" for number in reversed(before) if number not in numbers]
        parts += [f"[{number} " for number in numbers if number not in before]
        parts.append(f"{_READ}{printable(text)}{_PLAIN}" if colour and numbers else printable(text))
        before = numbers
    return "".join(parts)


def describe_explanation(found: "Explanation") -> None:
    answer, reader = found.prediction, found.reader
    say(f"{answer.verdict()}, answered by the {answer.stage}.")
    if reader is None:
        say("This bundle has no reader, so there are no windows to show.")
        return
    verb = "would read" if answer.stage == "gate" else "read"
    spans = ", ".join(f"{start}-{end - 1}" for start, end in found.windows) or "none"
    say(f"The reader {verb} tokens {spans} of {reader.tokens_total}; alone, it gives: {reader.verdict()}.")
    say(_marked(found, colour=sys.stdout.isatty()), checked=True)


def _question_in(file: str, number: int) -> "Question":
    from toolkit.data import read_questions

    questions = read_questions(file)
    if number > len(questions):
        raise typer.BadParameter(f"{file} has {len(questions):,} questions", param_hint="--question")
    return questions[number - 1]


def explain(
    bundle: o.BundlePath,
    text: Annotated[str, Argument(metavar="TEXT", help="For a cloze model, a file of questions.")],
    question: Annotated[int, Option(min=1, help="Which question of that file.")] = 1,
    R: o.Window = None,
    N: o.Shuttles = None,
    backend: o.Backend = None,
    threads: o.Threads = 1,
    as_json: o.AsJson = False,
) -> None:
    """Show a text with the windows that the reader reads, numbered in order."""
    from toolkit.runtime import Classifier

    with Classifier.load(bundle, backend, threads, R=R, N=N) as classifier:
        asked = _question_in(text, question) if classifier.bundle.manifest.task == "cloze" else None
        found = classifier.explain(asked or text)
    if as_json:
        terminal.write_json(found.to_dict() | {"backend": classifier.backend.name})
        return
    if asked:
        say(
            f"Query: {asked.query}\nCandidates: {' | '.join(asked.candidates)}\nAnswer: {asked.answer or 'not given'}\n"
        )
    describe_explanation(found)
    say(f"(backend {classifier.backend.name})")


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
