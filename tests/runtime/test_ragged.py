import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from toolkit.runtime.ragged import Ragged, budget_slices, offsets_of


@given(st.lists(st.lists(st.integers(-9, 9), max_size=5), min_size=1, max_size=8), st.randoms())
def test_ragged_rows_behave_like_lists(rows, rng):
    ragged = Ragged(np.array([x for row in rows for x in row], int), offsets_of([len(row) for row in rows]))
    picks = rng.choices(range(len(rows)), k=4)
    assert [ragged.take(np.array(picks)).row(i).tolist() for i in range(4)] == [rows[i] for i in picks]
    assert [ragged.mirrored().row(i).tolist() for i in range(len(rows))] == [row[::-1] for row in rows]


@given(st.lists(st.integers(1, 30), max_size=20), st.integers(1, 25))
def test_budget_slices_cover_every_row_and_keep_to_the_budget(sizes, budget):
    parts = [sizes[part] for part in budget_slices(sizes, budget)]
    assert [size for part in parts for size in part] == sizes
    assert all(sum(part) <= budget or len(part) == 1 for part in parts)
