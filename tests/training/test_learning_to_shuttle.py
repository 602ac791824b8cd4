"""Tasks that can be solved only by the right move, which REINFORCE alone has to find."""

import random

from samples import questions

from toolkit.data import Dataset
from toolkit.evaluation import evaluate
from toolkit.evaluation.shuttles import analyse_shuttles
from toolkit.export import export
from toolkit.runtime import Classifier
from toolkit.training import train

OPTIONS = {"head": "paper", "gate": "none", "R": 1, "hidden": 32, "embedding": 16, "every_window": False}
OPTIONS |= {"dropout": 0.0, "embedding_dropout": 0.0, "word_dropout": 0.0, "adversarial": 0.0}
OPTIONS |= {"rollouts": 16, "batch_size": 32, "learning_rate": 0.01, "entropy_bonus": 0.02}
COLOURS = ["red", "green", "blue", "pink"]


def pointer_first(rng):
    """The first token says which of the next six holds the answer."""
    slots, place = rng.choices(COLOURS, k=6), rng.randrange(6)
    return [f"at{place}", *slots], slots[place]


def pointer_last(rng):
    """The pointer comes after the slots. Two shuttles can read it and then the slot, but only by going back."""
    slots, place = rng.choices(COLOURS, k=4), rng.randrange(4)
    return ["go", *slots, f"at{place}"], slots[place]


def rows(task, count, seed):
    rng = random.Random(seed)
    made = [task(rng) for _ in range(count)]
    return Dataset(
        [" ".join([*tokens, f"row{seed}x{i}"]) for i, (tokens, _) in enumerate(made)],
        [label for _, label in made],
    )


def learnt(task, folder, **options):
    train(rows(task, 2000, 0), folder / "run", **OPTIONS | options)
    export(folder / "run", folder / "bundle", precision="fp32")
    classifier, test = Classifier.load(folder / "bundle"), rows(task, 400, 1)
    return evaluate(classifier, test).accuracy, analyse_shuttles(classifier, test.texts)


def test_jump_learns_to_follow_a_pointer(tmp_path):
    accuracy, moves = learnt(pointer_first, tmp_path, reader="jump", K=6, N=1, epochs=6)
    assert accuracy > 0.95
    assert (moves.backward_ratio, moves.count_by_shuttle) == (0, [400])
    assert 3.2 < moves.total_distance < 3.8  # the mean of 1 to 6


def test_shuttle_learns_to_go_back_and_jump_cannot(tmp_path):
    shuttle, moves = learnt(
        pointer_last,
        tmp_path / "shuttle",
        reader="shuttle",
        K=5,
        N=2,
        epochs=12,
        rollouts=32,
        entropy_bonus=0.15,
    )
    jump, _ = learnt(pointer_last, tmp_path / "jump", reader="jump", K=5, N=2, epochs=4)
    assert shuttle > 0.9 and moves.backward_ratio > 0.4
    assert jump < 0.7  # reading two slots blind gives at most 62.5%


def test_cloze_learns_to_pick_the_name_that_the_passage_is_about(tmp_path):
    sizes = {"hidden": 32, "embedding": 64, "layers": 1, "rollouts": 1, "learning_rate": 0.003, "epochs": 8}
    train(questions(800), tmp_path / "run", preset="cbt-ne", **sizes)
    export(tmp_path / "run", tmp_path / "bundle")
    assert evaluate(Classifier.load(tmp_path / "bundle"), questions(200, seed=1)).accuracy > 0.95
