"""The systems that we are compared with, each loaded the quickest way that it offers.

Run as a script, this loads one system, answers one text, and then reports its memory: imports are lazy so
that each system pays only for its own.
"""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

_PUNCTUATION = b"!\"#$%&'()*+,-./:;<=>?@[\\]^_`{|}~\n\r\t"
_TO_SPACES = bytes.maketrans(_PUNCTUATION, b" " * len(_PUNCTUATION))
_MARKS = ".!?,'/()\":;"
DISTILBERT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


def strip_marks(text: str) -> str:
    """The quickest useful clean-up: lower case, and punctuation to spaces."""
    return text.lower().encode().translate(_TO_SPACES).decode()


def split_marks(text: str) -> str:
    """Lower case, and punctuation as tokens, as fastText's tutorial advises. `replace` beats a regex here."""
    text = text.lower().replace("\n", " ")
    for mark in _MARKS:
        if mark in text:
            text = text.replace(mark, f" {mark} ")
    return text


def split_characters(text: str) -> str:
    return " ".join(text.lower().replace("\n", ""))


CLEAN_UPS = {
    "strip": strip_marks,
    "split": split_marks,
    "characters": split_characters,
    "syllables": split_characters,
}


class System(NamedTuple):
    one: Callable[[str], Any]
    many: Callable[[list[str]], Any]
    labels: Callable[[Any], list[str]]  # from what `many` returns; not timed


def fasttext_system(path: str, clean_up: str) -> System:
    """The compiled calls, without the Python wrapper's checks. With `none`, texts must come cleaned."""
    import fasttext

    model, clean = fasttext.load_model(path).f, CLEAN_UPS.get(clean_up, str)
    return System(
        lambda text: model.predict(clean(text) + "\n", 1, 0.0, "strict"),
        lambda texts: model.multilinePredict([clean(text) + "\n" for text in texts], 1, 0.0, "strict"),
        lambda found: [labels[0].removeprefix("__label__") for labels in found[0]],
    )


def tfidf_system(path: str) -> System:
    import pickle

    model = pickle.loads(Path(path).read_bytes())
    return System(lambda text: model.predict([text]), model.predict, list)


def transformer_system(path: str) -> System:
    """Unpadded single calls are its best on one thread, in a batch too."""
    import numpy as np
    import onnxruntime as ort
    from tokenizers import Tokenizer

    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    session = ort.InferenceSession(f"{path}/model.onnx", options, ["CPUExecutionProvider"])
    tokenizer = Tokenizer.from_file(f"{path}/tokenizer.json")
    labels = Path(path, "labels.txt").read_text("utf-8").splitlines()

    def one(text: str) -> str:
        return labels[session.run(None, {"ids": np.array([tokenizer.encode(text).ids])})[0].argmax()]

    return System(one, lambda texts: [one(text) for text in texts], list)


def toolkit_system(path: str, stage: str = "cascade") -> System:
    from toolkit.runtime import Classifier

    classifier = Classifier.load(path)
    return System(
        lambda text: classifier.predict(text, stage),
        lambda texts: classifier.predict_batch(texts, stage),
        lambda predictions: [prediction.label for prediction in predictions],
    )


def load(kind: str, *arguments: str) -> System:
    return globals()[f"{kind}_system"](*arguments)


if __name__ == "__main__":
    system = load(*sys.argv[1:])
    system.one(sys.stdin.readline())
    print("answered", flush=True)
    system.many(sys.stdin.read().splitlines())
    import psutil

    print(psutil.Process().memory_info().rss / 1e6)
