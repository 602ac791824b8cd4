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
_ENCODER = "distilbert/distilbert-base-uncased"
_TUNING_TOKENS = 1_000_000  # one core takes 15 to 25 minutes over so many
_TUNING_BATCH = 16
_THREADS = 12  # for training only. Each thread initialises a tenth of the weights, so fewer leave some unset


def accuracy(system: peers.System, data: Dataset) -> float:
    return float(np.mean(np.array(system.labels(system.many(data.texts))) == data.labels))


def tune_fasttext(
    folder: Path, train: Dataset, dev: Dataset, clean_up: str, dimensions: int | None = None
) -> Path:
    """Writes the best model as `.bin`, and beside it the same model quantised, as `.ftz`."""
    import fasttext

    path = folder / f"fasttext-{clean_up}{dimensions or ''}.bin"
    if path.with_suffix(".ftz").exists():
        return path
    folder.mkdir(parents=True, exist_ok=True)
    clean, best = peers.CLEAN_UPS[clean_up], -1.0
    lines = "".join(
        f"__label__{label} {clean(text)}\n" for text, label in zip(train.texts, train.labels, strict=True)
    )
    shape = {
        "dim": dimensions or (10 if len(set(train.labels)) < 10 else 64),
        "wordNgrams": {"characters": 5, "syllables": 3}.get(clean_up, 2),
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


def _fine_tune(teacher: Any, train: Dataset, labels: list[str]) -> None:
    """One pass, in bfloat16, over as many rows as `_TUNING_TOKENS` allows."""
    import torch

    rng = np.random.default_rng(0)
    rows = [
        (teacher.pieces(train.texts[row])[0], labels.index(train.labels[row]))
        for row in rng.permutation(len(train))
    ]
    rows = rows[: np.cumsum([len(ids) for ids, _ in rows]).searchsorted(_TUNING_TOKENS)]
    rows.sort(key=lambda row: len(row[0]))
    starts = rng.permutation(range(0, len(rows), _TUNING_BATCH))
    optimiser = torch.optim.AdamW(teacher.train().parameters(), fused=True)
    for step, start in enumerate(starts):
        optimiser.param_groups[0]["lr"] = 5e-5 * min((step + 1) / len(starts) * 10, 1 - step / len(starts))
        pieces, answers = zip(*rows[start : start + _TUNING_BATCH], strict=True)
        ids = torch.nn.utils.rnn.pad_sequence(list(map(torch.tensor, pieces)), batch_first=True)
        with torch.autocast("cpu", torch.bfloat16):
            loss = torch.nn.functional.cross_entropy(teacher(ids, (ids > 0).long()), torch.tensor(answers))
        optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(teacher.parameters(), 1.0)
        optimiser.step()


def tune_distilbert(folder: Path, train: Dataset) -> Path:
    """Reviews start from the published SST-2 model, which SST-2 itself uses as it is."""
    path, labels = folder / "distilbert", sorted(set(train.labels))
    if not (path / "model.onnx").exists():
        import torch

        from toolkit.models.teacher import Teacher

        torch.manual_seed(0)
        model, _ = Teacher.open(peers.DISTILBERT if labels == ["negative", "positive"] else _ENCODER, labels)
        if folder.name != "sst2":
            _fine_tune(model, train, labels)
        path.mkdir(parents=True, exist_ok=True)
        (path / "labels.txt").write_text("\n".join(labels))
        (path / "tokenizer.json").write_bytes(model.tokenizer_json)
        (path / "model.onnx").write_bytes(model.to_onnx(int8=True))
    return path
