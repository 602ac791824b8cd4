import runpy
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from toolkit.data import Question, read_questions, write_questions
from toolkit.runtime.errors import InputError

CBT = "1 Ann met Bob .\n2 He ran .\n3 XXXXX fell .\tBob\t\tAnn|Bob\n\n1 Go .\n2 Run , XXXXX !\t\t\tAnn||Bob\n"
QUESTIONS = [
    Question(("Ann met Bob .", "He ran ."), "XXXXX fell .", ("Ann", "Bob"), "Bob"),
    Question(("Go .",), "Run , XXXXX !", ("Ann", "Bob"), None),
]


def test_both_forms_give_the_same_questions(tmp_path):
    (tmp_path / "cbt.txt").write_text(CBT)
    write_questions(QUESTIONS, tmp_path / "cloze.jsonl")
    assert read_questions(tmp_path / "cbt.txt") == read_questions(tmp_path / "cloze.jsonl") == QUESTIONS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CBT.replace("2 He", "3 He"), "row 2 should start with the sentence number 2"),
        (CBT.replace("\tBob\t", "\tCat\t"), "'Cat' in row 3 is not one of the candidates"),
        (CBT + "1 More .\n", "a passage that has no query"),
        ('{"passage": [], "query": "Who?", "candidates": ["a", "b"]}', "row 1 has no XXXXX"),
        ('{"passage": [], "query": "XXXXX", "candidates": ["a"]}', "at least two candidates"),
        ('{"passage": [], "query": "XXXXX"}', "row 1 .*candidates"),
    ],
)
def test_a_fault_is_named(tmp_path, content, message):
    (tmp_path / "bad").write_text(content)
    with pytest.raises(InputError, match=message):
        read_questions(tmp_path / "bad")


@settings(derandomize=True, max_examples=120, deadline=None, database=None)
@given(st.integers(0, len(CBT)), st.integers(0, 9), st.text("12X{|\t\n ", max_size=3))
def test_a_damaged_file_gives_sound_questions_or_a_message(tmp_path_factory, at, cut, insert):
    path = tmp_path_factory.getbasetemp() / "damaged.txt"
    path.write_text(CBT[:at] + insert + CBT[at + cut :])
    try:
        questions = read_questions(path)
    except InputError as error:
        assert str(error).startswith(f"{path}: ")
    else:
        assert all("XXXXX" in q.query and q.answer in (None, *q.candidates) for q in questions)


def test_tokenised_and_plain_books_give_the_same_questions(tmp_path):
    generate = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/cbt_questions.py"))["generate"]
    words = [first + second for first in "bcdfghjklmprtv" for second in "aeiouwyxzvnp"]
    filler = [" ".join(words[at::19]) for at in range(19)]
    plain = ["‘I can’t,’ said\nAnn to Mr. Bob.", *(f"{line}." for line in filler), "It was Ann’s (own)."]
    tokenised = [
        "` I ca n't , ' said Ann to Mr. Bob .",
        *(f"{line} ." for line in filler),
        "It was Ann 's -LRB- own -RRB- .",
    ]
    (tmp_path / "plain.txt").write_text(" ".join(plain), encoding="utf-8")
    (tmp_path / "tokenised.txt").write_text("\n".join(tokenised))
    [question] = generate(tmp_path / "plain.txt", 0)
    assert [question] == generate(tmp_path / "tokenised.txt", 0)
    assert (question.query, question.answer) == ("It was XXXXX 's ( own ) .", "Ann")
    assert (len(question.passage), len(question.candidates)) == (20, 10)
    assert {"Ann", "Bob"} < set(question.candidates)
