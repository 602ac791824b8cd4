"""The gate's arithmetic and its guesses at unknown words, against plain dictionaries."""

import math
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from samples import ANY_TEXT
from tiny_gate import KNOWN, TinyGate

from toolkit.runtime.core.kernel import KeyTable, window_sums
from toolkit.runtime.core.tables import table_for
from toolkit.runtime.ragged import offsets_of

GATES = {classes: TinyGate(classes) for classes in (2, 3, 6, 20)} | {30: TinyGate(30, sparse=True)}


@given(st.integers(0, 600), st.integers(0, 2**32))
def test_a_table_finds_its_own_keys_and_no_others(count, seed):
    keys = np.random.default_rng(seed).integers(2**53, size=count + 1000)
    multipliers, checks, slots = table_for(keys[:count])
    assert len(set(slots.tolist()) - {0}) == count
    assert not KeyTable(multipliers, checks).find_all(keys[count:]).any()


@given(st.lists(st.sampled_from([*KNOWN, "4711", "?!", "東"]), max_size=200), st.sampled_from(list(GATES)))
@example(["invoice"] * 400, 20)
def test_logits_and_evidence_are_the_sums_of_the_words_and_pairs_rows(words, classes):
    tiny = GATES[classes]
    by_token = [tiny.row(word) + tiny.row(f"{before} {word}") for before, word in pairwise([".", *words])]
    wanted = tiny.bias + sum(by_token, 0) * tiny.gate.spec.scale / math.sqrt(max(len(words), 1))
    found = tiny.gate.encode([" ".join(words)])
    assert found.gate_logits[0] == pytest.approx(wanted)
    assert found.evidence.values.tolist() == [np.ptp(row) for row in by_token]


@given(
    st.lists(ANY_TEXT | st.sampled_from(["my invoce", "invoicing"]), max_size=5), st.sampled_from(list(GATES))
)
def test_a_batch_gives_what_each_text_gives_alone(texts, classes):
    tiny = GATES[classes]
    assert tiny.router.classify(texts) == [tiny.router.classify_text(text) for text in texts]
    assert tiny.gate.logits(texts).tolist() == [
        tiny.gate.encode([text]).gate_logits[0].tolist() for text in texts
    ]


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        *(
            (typo, "invoice")
            for typo in ("invocie", "nivoice", "invoce", "nvoice", "invoicee", "invoicw", "invoiuce")
        ),
        ("ym", "my"),
        ("сщчёт", "сщчёт"),
        ("счтё", "счёт"),
        ("lat", "late"),  # and not the rarer "flat"
        ("lane", "lane"),  # a word so short may well be another
        ("invce", "invce"),
        ("invoice2", "invoice2"),
    ],
)
def test_a_word_one_edit_from_a_known_one_is_read_as_that(typed, meant):
    gate = GATES[3].gate
    wanted = gate.tokenizer.encode_texts([f"my {meant} parcel"]).values
    assert gate.encode([f"my {typed} parcel"]).tokens.values.tolist() == wanted.tolist()


def test_an_unknown_word_counts_by_its_sub_words_and_no_more_for_being_repeated():
    tiny = GATES[3]
    shared = tiny.rows_of_pieces("invoicing") * tiny.gate.spec.scale
    assert shared.any()
    for times in (1, 2, 50):
        found = tiny.gate.logits(["invoicing " * times])[0] - tiny.bias
        assert found == pytest.approx(shared / 2 / math.sqrt(times))


def test_near_misses_among_unknown_words_are_left_as_they_are():
    gate = GATES[3].gate
    for text in ("invoce", "my invoce zzz qqq"):
        assert np.array_equal(gate.encode([text]).tokens.values, gate.tokenizer.encode_texts([text]).values)


def test_numbers_and_words_that_share_nothing_count_for_nothing():
    tiny = GATES[20]
    texts = [*map(str, range(10**7, 10**7 + 2000)), "zzzq " * 9, ""]
    assert (tiny.gate.logits(texts) == tiny.bias).all()


@given(st.lists(st.lists(st.integers(0, 999), max_size=9), max_size=5), st.integers(1, 6))
def test_a_windows_evidence_stops_at_the_end_of_its_text(rows, window):
    values = np.array([value for row in rows for value in row], np.int16)
    found = window_sums(values, offsets_of([len(row) for row in rows]), window)
    assert found.tolist() == [*(sum(row[at : at + window]) for row in rows for at in range(len(row))), 0]
