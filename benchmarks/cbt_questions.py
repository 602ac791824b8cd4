"""Generate named-entity cloze questions from books, by the recipe of the Children's Book Test.

    python benchmarks/cbt_questions.py DATA/cbt_ne OUT

Names are found by their capitals, not by a tagger, and the books differ, so scores are not CBT-NE scores.
"""

import argparse
import lzma
import random
import re
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

from toolkit.data import BLANK, Question, write_questions

CONTEXT_SENTENCES = 20
CANDIDATES = 10
BOOK_FILES = {"train": "books_train.txt.xz", "dev": "books_dev.txt.xz", "test": "cbt_test.txt.xz"}

_TITLES = ("Mr", "Mrs", "Ms", "Dr", "St")
_NOT_NAMES = {*_TITLES, "Miss", "Sir", "Oh", "Ah"}
_BRACKETS = {"-LRB-": "(", "-RRB-": ")", "-LSB-": "(", "-RSB-": ")", "-LCB-": "(", "-RCB-": ")"}
# Quotation marks are left out: the tokenised books and the prose books write them differently.
_TOKEN = re.compile(
    r"[^\W_]+(?=n't\b)|n't\b|'(?:s|d|m|ll|re|ve)\b|\bcan(?=not\b)|[^\W_]+(?:-[^\W_]+)*|--|[.,;:!?()]",
    re.IGNORECASE,
)
_COMMONEST_WORDS = 100

Sentence = list[str]


def _sentences(book: str) -> Iterator[Sentence]:
    """One rule for tokenised and plain books, so that training and test questions look alike."""
    for code, bracket in _BRACKETS.items():
        book = book.replace(code, bracket)
    book = book.replace("’", "'").replace("—", "--")
    book = re.sub(rf"\b({'|'.join(_TITLES)}) ?\.", r"\1", book)
    sentence: Sentence = []
    for token in _TOKEN.findall(book):
        if token not in (".", "!", "?"):
            sentence.append(token)
        elif sentence:
            yield [*sentence, token]
            sentence = []


def _names(sentences: list[Sentence]) -> set[str]:
    """Words that have a capital in mid-sentence, and are seldom written without one in this book."""
    counts = Counter(token for sentence in sentences for token in sentence)
    inside = Counter(
        token
        for sentence in sentences
        for before, token in pairwise(sentence)
        if (before.islower() or before in _TITLES) and token.istitle() and len(token) > 1
    )
    return {word for word, count in inside.items() if count > counts[word.lower()]} - _NOT_NAMES


def _questions(book: str, rng: random.Random) -> Iterator[Question]:
    sentences = list(_sentences(book))
    names = _names(sentences)
    counts = Counter(token.lower() for sentence in sentences for token in sentence)
    too_common = {word for word, _ in counts.most_common(_COMMONEST_WORDS)}
    for at in range(CONTEXT_SENTENCES, len(sentences)):
        context, query = sentences[at - CONTEXT_SENTENCES : at], sentences[at]
        seen = {token for sentence in context for token in sentence}
        answers = sorted(word for word in names & seen if query.count(word) == 1)
        if not answers:
            continue
        answer = rng.choice(answers)
        seen.update(query)
        other_names = sorted((seen & names) - {answer})
        other_words = sorted(word for word in seen - too_common if word.isalpha() and word.islower())
        rng.shuffle(other_names)
        rng.shuffle(other_words)
        candidates = [answer, *other_names, *other_words][:CANDIDATES]
        if len(candidates) == CANDIDATES:
            yield Question(
                passage=tuple(" ".join(sentence) for sentence in context),
                query=" ".join(BLANK if token == answer else token for token in query),
                candidates=tuple(sorted(candidates)),
                answer=answer,
            )


def generate(book_file: Path, seed: int) -> list[Question]:
    """A question for every sentence that repeats a name from the 20 before it, within one book."""
    content = book_file.read_bytes()
    text = (lzma.decompress(content) if book_file.suffix == ".xz" else content).decode()
    rng = random.Random(seed)
    books = re.split(r"^_BOOK_TITLE_.*$", text, flags=re.MULTILINE)
    return [question for book in books for question in _questions(book, rng)]


def main() -> None:
    parser = argparse.ArgumentParser(description="Generate named-entity cloze questions from books.")
    parser.add_argument("books", type=Path, help=f"the folder with {', '.join(BOOK_FILES.values())}")
    parser.add_argument("out", type=Path, help="the folder for train.jsonl, dev.jsonl and test.jsonl")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    for part, name in BOOK_FILES.items():
        questions = generate(options.books / name, options.seed)
        write_questions(questions, options.out / f"{part}.jsonl")
        print(f"{part}: {len(questions):,} questions")


if __name__ == "__main__":
    main()
