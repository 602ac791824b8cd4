"""Trains the peers, choosing their settings on the dev split."""

import pickle
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import peers

from toolkit.data import Dataset

# (learning rate, epochs). Ten dimensions, as in fastText's paper: more is slower and no more accurate.
_SCHEDULES = ((0.1, 5), (0.5, 5), (0.25, 10), (1.0, 10), (0.1, 25), (0.5, 25), (1.0, 50))
_MOST_TOKEN_PASSES = 150_000_000
_THREADS = 12  # for training only. Each thread initialises a tenth of the weights, so fewer leave some unset


def accuracy(system: peers.System, data: Dataset) -> float:
    return float(np.mean(np.array(system.labels(system.many(data.texts))) == data.labels))


def tune_fasttext(folder: Path, train: Dataset, dev: Dataset, clean_up: str) -> Path:
    """Writes the best model as `.bin`, and beside it the same model quantised, as `.ftz`."""
    import fasttext

    path = folder / f"fasttext-{clean_up}.bin"
    if path.with_suffix(".ftz").exists():
        return path
    folder.mkdir(parents=True, exist_ok=True)
    clean, best = peers.CLEAN_UPS[clean_up], -1.0
    lines = "".join(
        f"__label__{label} {clean(text)}\n" for text, label in zip(train.texts, train.labels, strict=True)
    )
    shape = {
        "dim": 10 if len(set(train.labels)) < 10 else 64,
        "wordNgrams": 5 if clean_up == "characters" else 2,
    }
    with tempfile.TemporaryDirectory() as scratch:
        source, trial = Path(scratch, "train.txt"), Path(scratch, "trial.bin")
        source.write_text(lines, "utf-8")
        for rate, epochs in _SCHEDULES:
            if epochs * lines.count(" ") > _MOST_TOKEN_PASSES:
                continue
            try:
                model = fasttext.train_supervised(
                    str(source), lr=rate, epoch=epochs, thread=_THREADS, verbose=0, **shape
                )
            except RuntimeError:  # it diverged
                continue
            model.save_model(str(trial))
            if (score := accuracy(peers.fasttext_system(str(trial), clean_up), dev)) > best:
                best, schedule = score, {"lr": rate, "epoch": epochs}
                model.save_model(str(path))
        model = fasttext.load_model(str(path))
        model.quantize(
            str(source), qnorm=True, retrain=True, cutoff=50_000, thread=_THREADS, verbose=0, **schedule
        )
        model.save_model(str(path.with_suffix(".ftz")))
    return path


def tune_tfidf(folder: Path, train: Dataset, dev: Dataset) -> Path:
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline

    path = folder / "tfidf.pickle"
    if not path.exists():
        features = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True, min_df=2, dtype=np.float32)
        rows, dev_rows = features.fit_transform(train.texts), features.transform(dev.texts)
        models: list[Any] = [
            LogisticRegression(C=C, max_iter=300).fit(rows, train.labels) for C in (1, 4, 16, 64)
        ]
        best = max(models, key=lambda model: model.score(dev_rows, dev.labels))
        path.write_bytes(pickle.dumps(make_pipeline(features, best)))
    return path


def convert_distilbert(folder: Path) -> Path:
    path = folder / "distilbert"
    if not (path / "model.onnx").exists():
        from toolkit.models.teacher import Teacher

        model, _ = Teacher.open(peers.DISTILBERT, ("negative", "positive"))
        path.mkdir(parents=True, exist_ok=True)
        (path / "tokenizer.json").write_bytes(model.tokenizer_json)
        (path / "model.onnx").write_bytes(model.to_onnx(int8=True))
    return path
