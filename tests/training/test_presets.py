"""What the papers' presets add to training: a warm start, first weights, and entity slots."""

import random
import string

import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import Notes, text_of

from toolkit.data import Dataset, Question, generate_sample
from toolkit.evaluation import evaluate
from toolkit.evaluation.shuttles import analyse_shuttles
from toolkit.export import export
from toolkit.runtime import Classifier
from toolkit.runtime.core.tokenizer import Tokenizer
from toolkit.training import train

SMALL = {"gate": "none", "hidden": 16, "embedding": 12}


def loaded(run):
    export(run, bundle := run.with_name("bundle"))
    return Classifier.load(bundle)


def test_a_preset_reads_everything_first_unless_it_is_given_a_warm_start(tmp_path):
    data, cold, warm = generate_sample(100, seed=0), Notes(), Notes()
    options = SMALL | {"preset": "imdb", "R": 3, "K": 4, "N": 2, "epochs": 1}
    train(data, tmp_path / "cold", progress=cold, **options)
    train(data, tmp_path / "warm", progress=warm, warm_start=tmp_path / "cold", **options)
    whole, moving = (line for line in cold.lines if "epoch 1 of 1" in line)
    assert "reading 100%" in whole and "reading 100%" not in moving
    assert ["reading 100%" in line for line in warm.lines if "epoch 1 of 1" in line] == [False]


def test_the_head_starts_from_the_favoured_move(tmp_path):
    data = Dataset([text_of(200, row) for row in range(20)], ["a", "b"] * 10)
    train(data, tmp_path / "run", preset="imdb", epochs=1, learning_rate=1e-6, **SMALL)
    assert analyse_shuttles(loaded(tmp_path / "run"), data.texts).distance_by_shuttle == [20] * 5


def test_the_character_preset_remembers_the_start_of_a_long_text(tmp_path):
    rng = random.Random(0)
    labels = rng.choices("xy", k=700)
    texts = [label + "".join(rng.choices("abcdefgh", k=150)) for label in labels]
    options = SMALL | {"reader": "lstm", "epochs": 4, "batch_size": 16, "every_window": False}
    train(Dataset(texts[:600], labels[:600]), tmp_path / "run", preset="ag", **options)
    assert evaluate(loaded(tmp_path / "run"), Dataset(texts[600:], labels[600:])).accuracy > 0.95


def about_strangers(count, seed):
    """No name is in two questions. The commonest is in the query, so the answer is the next commonest."""
    rng, made = random.Random(seed), []
    for _ in range(count):
        names = ["".join(rng.choices(string.ascii_lowercase, k=7)).title() for _ in range(4)]
        mentions = rng.sample([names[0]] * 4 + [names[1]] * 3 + names[2:], 9)
        passage = tuple(f"{name} said {text_of(3, rng.random())} ." for name in mentions)
        made.append(Question(passage, f"{names[0]} met XXXXX .", tuple(sorted(names)), names[1]))
    return made


@pytest.mark.parametrize("layers", [1, 2])
def test_cloze_learns_to_choose_among_names_that_it_has_never_seen(tmp_path, layers):
    sizes = {"hidden": 40, "embedding": 24, "layers": layers, "epochs": 6, "learning_rate": 0.005}
    train(about_strangers(400, 0), tmp_path / "run", preset="cbt-ne", reader="lstm", **sizes)
    assert evaluate(loaded(tmp_path / "run"), about_strangers(100, 1)).accuracy > 0.95


@given(st.integers(0, 1000), st.integers(1, 5))
def test_a_question_has_the_same_slots_in_any_batch(seed, count):
    tokenizer, questions = Tokenizer(unit="sentence", slots=3), about_strangers(count, seed)
    together, alone = tokenizer.encode(questions), tokenizer.encode(questions[-1:])
    for part in ("tokens", "query", "candidates"):
        assert (getattr(together, part).row(count - 1) == getattr(alone, part).row(0)).all()
    assert sorted(alone.candidates.values[:, 0])[:3] == [1, 2, 3]
