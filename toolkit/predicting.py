"""`predict`: one result for each record of a file or stream, in flat memory."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from toolkit import data
from toolkit.data.examples import columns_of
from toolkit.data.outputs import check_output, has_results
from toolkit.data.results import result_columns
from toolkit.data.source import STANDARD_INPUT, Place
from toolkit.runtime import Classifier, InputError, inputs
from toolkit.runtime.core.kernel import text_sizes
from toolkit.runtime.progress import Progress
from toolkit.runtime.question import Item

_CHUNK_ROWS = 4096


class Outcome(NamedTuple):
    records: int
    refused: int


def _with_refusals(
    classifier: Classifier, items: Sequence[Item], errors: dict[int, str], stage: str, top_k: int | None
) -> dict[str, list[Any]]:
    for row, item in enumerate(items):
        try:
            inputs.size_of(item, classifier.bundle.manifest.task)
        except InputError as error:
            errors.setdefault(row, str(error))
    answered = result_columns(
        classifier.predict_batch([x for row, x in enumerate(items) if row not in errors], stage), top_k
    )
    columns = {}
    for name, values in answered.items():
        remaining = iter(values)
        columns[name] = [None if row in errors else next(remaining) for row in range(len(items))]
    return columns | {"error": [errors.get(row) for row in range(len(items))]}


def _chunks(
    classifier: Classifier, source: Place | Sequence[str], text_columns: Sequence[str]
) -> Iterator[tuple[data.Chunk, Sequence[Item]]]:
    manifest = classifier.bundle.manifest
    if not isinstance(source, Place):
        if manifest.task == "cloze":
            raise InputError("This is a cloze model. Give it a file of questions with --input.")
        texts = inputs.listed(source)
        yield data.Chunk(list(map(str, texts))), texts
    elif manifest.task == "cloze":
        questions = data.read_questions(source)
        yield data.Chunk([question.query for question in questions]), questions
    else:
        remembered = columns_of(manifest)
        for chunk in data.read_records(source, text_columns, remembered=remembered, chunk_rows=_CHUNK_ROWS):
            yield chunk, chunk.texts


def predict_to(
    classifier: Classifier,
    source: Place | Sequence[str],
    output: str | Path | None = None,
    *,
    stage: str = "cascade",
    top_k: int | None = None,
    text_columns: Sequence[str] = (),
    force: bool = False,
    progress: Progress | None = None,
) -> Outcome:
    """Classify a file, `-` or a list of texts into a JSON Lines, CSV or TSV file, or to standard output.

    A record that cannot be classified gets an `error` in place of an answer. `top_k` keeps the best scores only.
    `force` lets `output` replace a file that is not an earlier result.
    """
    if output and str(output) != STANDARD_INPUT:
        check_output(
            output, [source if isinstance(source, Place) else None, classifier.path], has_results, force
        )
    classifier.predict_batch([], stage)  # an unknown stage is no fault of any record
    records = refused = 0
    with data.open_results(output) as writer:
        for chunk, items in _chunks(classifier, source, text_columns):
            for line in chunk.notes:
                (progress or Progress()).note(line)
            errors = dict(chunk.errors)
            if errors or items is not chunk.texts or text_sizes(chunk.texts) is None:
                columns = _with_refusals(classifier, items, errors, stage, top_k)
                if not errors:
                    del columns["error"]
            else:
                columns = result_columns(classifier.predict_batch(items, stage), top_k)
            writer.write(chunk, columns)
            records, refused = records + len(chunk), refused + len(errors)
    return Outcome(records, refused)
