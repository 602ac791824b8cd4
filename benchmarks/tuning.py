"""Trains the peers, choosing their settings on the dev split."""

import json
import pickle
import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import peers

from toolkit.data import Dataset
from toolkit.data.examples import Examples
from toolkit.runtime.core.tokenizer import Tokenizer
from toolkit.runtime.progress import Progress

# (learning rate, epochs). Ten dimensions, as in fastText's paper: more is slower and no more accurate.
_SCHEDULES = (
    (0.1, 5),
    (0.5, 5),
    (0.25, 10),
    (1.0, 10),
    (0.1, 25),
    (0.5, 25),
    (1.0, 50),
    (1.0, 200),
    (1.0, 1000),
)
_MOST_EPOCHS, _FEW_TOKEN_PASSES = 50, 15_000_000  # longer schedules are only for a few rows
_MOST_TOKEN_PASSES = 150_000_000
_ENCODER = "distilbert/distilbert-base-uncased"
_TUNING_TOKENS = 1_000_000  # one core takes 15 to 25 minutes over so many
_THREADS = 12  # for training only. Each thread initialises a tenth of the weights, so fewer leave some unset


def accuracy(system: peers.System, data: Dataset) -> float:
    return float(np.mean(np.array(system.labels(system.many(data.texts))) == data.labels))


def fasttext_file(folder: Path, rows: Dataset, clean_up: str) -> Path:
    clean, path = peers.CLEAN_UPS[clean_up], folder / "train.txt"
    labels = ("".join(f"__label__{label} " for label in own) for own in rows.label_sets())
    lines = (f"{own}{clean(text)}\n" for text, own in zip(rows.texts, labels, strict=True))
    path.write_text("".join(lines), "utf-8")
    return path


def train_fasttext(source: Path, settings: dict[str, Any]) -> Any:
    import fasttext

    return fasttext.train_supervised(str(source), thread=_THREADS, verbose=0, **settings)


def best_schedule(model: Path) -> dict[str, Any]:
    """The settings that `tune_fasttext` chose."""
    return json.loads(model.with_suffix(".settings").read_text())


def tune_fasttext(
    folder: Path,
    train: Dataset,
    dev: Dataset,
    clean_up: str,
    dimensions: int | None = None,
    quantised: bool = False,
) -> Path:
    """Writes the best model as `.bin`; and beside it, if asked, the same model quantised, as `.ftz`."""
    import fasttext

    path, best = folder / f"fasttext-{clean_up}{dimensions or ''}.bin", -1.0
    folder.mkdir(parents=True, exist_ok=True)
    shape = {
        "dim": dimensions or (10 if len(set(train.labels)) < 10 else 64),
        "wordNgrams": {"characters": 5, "syllables": 3}.get(clean_up, 2),
    }
    with tempfile.TemporaryDirectory() as scratch:
        source, trial = fasttext_file(Path(scratch), train, clean_up), Path(scratch, "trial.bin")
        tokens, chosen = source.read_bytes().count(b" "), None
        for rate, epochs in () if path.with_suffix(".settings").exists() else _SCHEDULES:
            if epochs * tokens > _MOST_TOKEN_PASSES or (
                epochs > _MOST_EPOCHS and epochs * tokens > _FEW_TOKEN_PASSES
            ):
                continue
            try:
                train_fasttext(source, settings := shape | {"lr": rate, "epoch": epochs}).save_model(
                    str(trial)
                )
            except RuntimeError:  # it diverged
                continue
            if (score := accuracy(peers.fasttext_system(str(trial), clean_up), dev)) > best:
                best, chosen = score, settings
                shutil.move(trial, path)
        if chosen:
            path.with_suffix(".settings").write_text(json.dumps(chosen))
        if quantised and not path.with_suffix(".ftz").exists():
            model, schedule = fasttext.load_model(str(path)), best_schedule(path)
            retraining = {"lr": schedule["lr"], "epoch": schedule["epoch"], "thread": _THREADS, "verbose": 0}
            model.quantize(str(source), qnorm=True, retrain=True, cutoff=50_000, **retraining)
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
            LogisticRegression(alpha=1 / C, max_iter=300).fit(rows, train.labels) for C in (1, 4, 16, 64)
        ]
        best = max(models, key=lambda model: model.score(dev_rows, dev.labels))
        path.write_bytes(pickle.dumps(make_pipeline(features, best)))
    return path


def _tune_briefly(teacher: Any, train: Dataset, labels: list[str]) -> None:
    """One pass, over as many rows as `_TUNING_TOKENS` allows."""
    from toolkit.training.checkpoint import Checkpoint
    from toolkit.training.config import TrainConfig
    from toolkit.training.corpus import make_corpus
    from toolkit.training.fine_tuning import fine_tune
    from toolkit.training.fitting import Job

    order = np.random.default_rng(0).permutation(len(train))
    tokens = np.cumsum([len(teacher.pieces(train.texts[row])[0]) for row in order])
    rows = Examples.of(train.take(order[tokens <= _TUNING_TOKENS]))
    job = Job(TrainConfig(), Progress(), Checkpoint(None, ""))
    fine_tune(teacher, make_corpus(rows, Tokenizer(unit="word"), labels), job, epochs=1)


def tune_distilbert(folder: Path, train: Dataset) -> Path:
    """Reviews start from the published SST-2 model, which SST-2 itself uses as it is."""
    path, labels = folder / "distilbert", sorted(set(train.labels))
    if not (path / "model.onnx").exists():
        import torch

        from toolkit.models.teacher import ClassifierTeacher, from_hub, tokenizer_json, transformers

        torch.manual_seed(0)
        name = peers.DISTILBERT if labels == ["negative", "positive"] else _ENCODER
        loader, classes = transformers.AutoModelForSequenceClassification, dict(enumerate(labels))
        network = from_hub(loader, name, attn_implementation="eager", id2label=classes)
        model = ClassifierTeacher(network, tokenizer_json(name, network), labels)
        if folder.name != "sst2":
            _tune_briefly(model, train, labels)
        _save_transformer(path, model, labels)
    return path


def _save_transformer(path: Path, model: Any, labels: list[str]) -> None:
    path.mkdir(parents=True, exist_ok=True)
    (path / "labels.txt").write_text("\n".join(labels), "utf-8")
    (path / "tokenizer.json").write_bytes(model.tokenizer_json)
    (path / "model.onnx").write_bytes(model.to_onnx(int8=True))


def tune_encoder(folder: Path, name: str, train: Dataset, dev: Dataset) -> Path:
    """A frozen sentence encoder with logistic regression, whose penalty is the best of four on dev."""
    path, labels = folder / "encoder", sorted(set(train.labels))
    if not (path / "model.onnx").exists():
        import torch
        from sklearn.linear_model import LogisticRegression

        from toolkit.models.teacher import open_teacher

        model = open_teacher(name, labels)
        run = model.meanings().quick_runner()
        rows, dev_rows = (
            model.meanings().outputs(texts, run=run) for texts in (train.texts, dev.texts[:3000])
        )
        heads = [
            LogisticRegression(alpha=1 / C, max_iter=500).fit(rows, train.labels) for C in (1, 10, 100, 1000)
        ]
        best = max(heads, key=lambda head: head.score(dev_rows, dev.labels[:3000]))
        for ours, theirs in ((model.head.weight, best.coef_), (model.head.bias, best.intercept_)):
            ours.data.zero_()[-len(theirs) :] = torch.from_numpy(theirs)  # of two classes, only the second
        _save_transformer(path, model, labels)
    return path
