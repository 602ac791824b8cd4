"""Cloze questions, in the Children's Book Test's own format or as JSON Lines."""

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

import msgspec

from toolkit.data.decoding import UNDECODABLE, is_decoded, line_blocks, open_bytes
from toolkit.data.formats import naming
from toolkit.data.source import DataFile, Place
from toolkit.runtime.bundle.atomic import atomic_file
from toolkit.runtime.errors import InputError
from toolkit.runtime.question import Question

BLANK = "XXXXX"


def _checked(question: Question, row: int) -> Question:
    if BLANK not in question.query:
        raise InputError(f"the query in row {row} has no {BLANK} to fill.")
    if len(set(question.candidates)) < 2:
        raise InputError(f"the question in row {row} needs at least two candidates.")
    if question.answer is not None and question.answer not in question.candidates:
        raise InputError(f"the answer {question.answer!r} in row {row} is not one of the candidates.")
    return question


def _json_questions(lines: Iterable[tuple[int, str]]) -> Iterator[Question]:
    decoder = msgspec.json.Decoder(Question)
    for row, line in lines:
        try:
            yield _checked(decoder.decode(line), row)
        except (msgspec.DecodeError, RecursionError) as error:
            raise InputError(f"row {row} is not a question ({error}).") from error


def _cbt_questions(lines: Iterable[tuple[int, str]]) -> Iterator[Question]:
    """Numbered sentences, then `N query<tab>answer<tab><tab>candidate|candidate|...`."""
    passage: list[str] = []
    for row, line in lines:
        number, _, sentence = line.rstrip().partition(" ")
        if number != str(len(passage) + 1):
            raise InputError(f"row {row} should start with the sentence number {len(passage) + 1}.")
        if BLANK not in sentence or "\t" not in sentence:
            passage.append(sentence)
            continue
        query, _, rest = sentence.partition("\t")
        answer, _, candidates = rest.partition("\t")
        choices = tuple(filter(None, candidates.strip().split("|")))
        yield _checked(Question(tuple(passage), query, choices, answer or None), row)
        passage = []
    if passage:
        raise InputError("it ends in a passage that has no query.")


def read_questions(source: Place) -> list[Question]:
    """Read a file, gzipped or not, or `-`. The first line tells the format."""
    file = DataFile.of(source)
    with naming(file), open_bytes(file) as stream:
        numbered = enumerate(chain.from_iterable(line_blocks(stream, file.encoding, [])), 1)
        lines = [(row, line) for row, line in numbered if line.strip()]
        if not lines:
            raise InputError("it has no questions.")
        if damaged := next((row for row, line in lines if not is_decoded(line)), None):
            raise InputError(f"row {damaged} {UNDECODABLE}.")
        is_json = lines[0][1].lstrip().startswith("{")
        return list((_json_questions if is_json else _cbt_questions)(lines))


def write_questions(questions: Iterable[Question], path: str | Path) -> None:
    """Write JSON Lines with the fields of `Question`."""
    with atomic_file(path) as draft, draft.open("wb") as file:
        file.writelines(msgspec.json.encode(question) + b"\n" for question in questions)
