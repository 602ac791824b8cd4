import unicodedata

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from samples import ANY_TEXT

from toolkit.runtime import hashing, tokenizer
from toolkit.runtime.encoding import Tokenizer
from toolkit.runtime.ragged import Ragged, budget_slices, offsets_of


def defined_id(word):
    data = word.encode()
    values = hashing.scrambled(
        np.array([256 * byte + before for before, byte in zip(b"\0" + data, data, strict=False)])
    )
    return (
        sum(int(value) * pow(hashing.BASE, place, hashing.ID_SPACE) for place, value in enumerate(values))
        % hashing.ID_SPACE
    )


@given(st.lists(ANY_TEXT, min_size=1, max_size=6))
@example(["", "", "12345678 123456789 1234567890123456"])
def test_ids_are_the_same_alone_in_a_batch_and_by_definition(batch):
    together = tokenizer.encode_words(batch)
    for row, text in enumerate(batch):
        defined = [defined_id(word) for word in tokenizer.words_of(text)]
        opening, *alone = (hashing.hash_tokens(tokenizer.opened_bytes(text))[0] % hashing.ID_SPACE).tolist()
        assert together.row(row).tolist() == alone == defined
        assert opening == defined_id(".")


def test_an_id_is_the_same_however_far_into_a_text():
    assert set(tokenizer.encode_words(["word " * 300_000]).values.tolist()) == {defined_id("word")}


def test_codes_that_look_alike_collide_no_more_than_chance_would_have_them():
    ids = tokenizer.encode_words([" ".join(f"{number:05}" for number in range(100_000))]).values
    by_chance = len(ids) ** 2 / 2 / hashing.ID_SPACE
    assert len(ids) - len(np.unique(ids)) < 1.2 * by_chance


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Don’t STOP :-) now...", ["don", "'", "t", "stop", ":-)", "now", "..."]),
        ("東京タワーへ go", ["東", "京", "タ", "ワ", "ー", "へ", "go"]),
        ("नमस्ते दुनिया।", ["नमस्ते", "दुनिया", "।"]),
        ("Straße\u00a0ＡＢ👍\ufe0f", ["strasse", "ab", "👍"]),
    ],
)
def test_words_of_several_scripts(text, words):
    assert tokenizer.words_of(text) == words


@given(ANY_TEXT, st.sampled_from(["word", "character", "sentence"]))
def test_every_token_has_a_span_and_the_normal_form_changes_nothing(text, unit):
    encoder = Tokenizer(unit=unit)
    ids = encoder.encode([text]).tokens.values.tolist()
    shown, spans = encoder.locate(text)
    assert len(spans) == len(ids)
    assert all(0 <= start < end <= len(shown) for start, end in spans)
    assert encoder.encode([unicodedata.normalize("NFD", text) + "\r\n"]).tokens.values.tolist() == ids


def test_sentences_count_their_tokens():
    batch = Tokenizer(unit="sentence").encode(["One two. Three!\n\nFour", "", "好。很好。"])
    assert [batch.sentences.row(row).tolist() for row in range(3)] == [[3, 2, 1], [], [2, 3]]


@given(st.lists(st.lists(st.integers(-9, 9), max_size=5), min_size=1, max_size=8), st.randoms())
def test_ragged_rows_behave_like_lists(rows, rng):
    ragged = Ragged(np.array([x for row in rows for x in row], int), offsets_of([len(row) for row in rows]))
    picks = rng.choices(range(len(rows)), k=4)
    assert [ragged.take(np.array(picks)).row(i).tolist() for i in range(4)] == [rows[i] for i in picks]
    assert [ragged.mirrored().row(i).tolist() for i in range(len(rows))] == [row[::-1] for row in rows]
    assert ragged.sums(int).tolist() == [sum(row) for row in rows]


@given(st.lists(st.integers(1, 30), max_size=20), st.integers(1, 25))
def test_budget_slices_cover_every_row_and_keep_to_the_budget(sizes, budget):
    parts = [sizes[part] for part in budget_slices(sizes, budget)]
    assert [size for part in parts for size in part] == sizes
    assert all(sum(part) <= budget or len(part) == 1 for part in parts)
