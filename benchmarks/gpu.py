"""Times the reader and the cascade against a full-read LSTM, from raw strings, on each GPU backend that starts.

    python benchmarks/gpu.py --bundle BUNDLE --data FILE    # a bundle from `export --target gpu`; no torch needed
    python benchmarks/gpu.py                                # generated texts, held to IMDB's figures

The exit status is 1 if a target is missed, and 2 if no backend starts.
"""

import argparse
import importlib.util
import json
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
from common import Notes, markdown_table
from msgspec.structs import replace

from toolkit.calib.timing import device_name, mean_ms
from toolkit.data import Dataset
from toolkit.data.examples import read_examples
from toolkit.evaluation.metrics import read_fraction, stage_share
from toolkit.profiling.profile import sample_of
from toolkit.profiling.sensors import jetson_state
from toolkit.runtime import Bundle, Classifier, ToolkitError
from toolkit.runtime.backends import BACKENDS
from toolkit.runtime.backends.gpu import GpuBackend
from toolkit.runtime.bundle.manifest import Precision, StageSpec
from toolkit.runtime.question import Item

TARGETS = {"reader": 2, "cascade": 8}

# The default model on 5,000 of IMDB's test texts.
IMDB_LOG_TOKENS = (5.42, 0.64)  # mean and standard deviation
IMDB_GATE_SHARE = 0.96
IMDB_READ_FRACTION = {"reader": 0.36, "cascade": 0.024}
IMDB_MODEL: dict[str, Any] = {"R": 32, "K": 32, "N": 6, "hidden": 128, "embedding": 128}


class Workload(NamedTuple):
    bundles: dict[str, Bundle]  # by stage
    texts: Sequence[Item]


def generate_texts(count: int, seed: int) -> Dataset:
    """Made-up words at Zipf's frequencies, with IMDB's lengths. A text's label is the sum of its words' leanings."""
    lexicon, rng = np.random.default_rng(0), np.random.default_rng(seed)
    ranks = np.arange(1, 30_001)
    letters = np.array(list("abcdefghijklmnopqrstuvwxyz"))
    words = np.array(["".join(lexicon.choice(letters, 2 + int(np.log10(rank)))) for rank in ranks])
    leanings = lexicon.normal(size=len(ranks)) * (ranks < 300)
    lengths = np.maximum(rng.lognormal(*IMDB_LOG_TOKENS, count), 1).astype(int)
    rows = np.split(
        rng.choice(len(ranks), lengths.sum(), p=1 / ranks / (1 / ranks).sum()), lengths.cumsum()[:-1]
    )
    scores = np.array([leanings[row].mean() for row in rows])
    return Dataset(
        [" ".join(words[row]) for row in rows], [str(int(high)) for high in scores > np.median(scores)]
    )


def generated_workload(count: int, precision: Precision) -> Workload:
    """A briefly trained model of IMDB's size, whose two thresholds are set to give IMDB's amounts of work."""
    from toolkit.export.bundling import build_bundle
    from toolkit.training import train
    from toolkit.training.run import Run

    with tempfile.TemporaryDirectory() as folder:
        train(generate_texts(2000, seed=1), Path(folder, "run"), epochs=1, progress=Notes(), **IMDB_MODEL)
        run = Run.load(Path(folder, "run"))
    texts = list(generate_texts(count, seed=2).texts)

    def bundle_with(sure_enough: float, threshold: float, precision: Precision = "fp32") -> Bundle:
        run.model.reader.head(0).get_buffer("sure_enough").fill_(sure_enough)
        stages = (StageSpec(name="gate", threshold=threshold), StageSpec(name="reader", mix=(1, 1)))
        return build_bundle(run, "gpu", precision).changed(stages=stages)

    gate = Classifier(bundle_with(1, 0), "cpu").predict_batch(texts, "gate")
    threshold = float(np.quantile([p.confidence for p in gate], 1 - IMDB_GATE_SHARE))
    bundles = {}
    for stage, wanted in IMDB_READ_FRACTION.items():
        low, high = 0.5, 1.0  # the surer the reader must be, the more it reads
        for _ in range(12):
            middle = (low + high) / 2
            found = read_fraction(
                Classifier(bundle_with(middle, threshold), "cpu").predict_batch(texts, stage)
            )
            low, high = (middle, high) if found < wanted else (low, middle)
        bundles[stage] = bundle_with(high, threshold, precision)
    return Workload(bundles, texts)


def full_read(bundle: Bundle) -> Bundle:
    """The same cells with no heads and no gate: an LSTM of the same size and precision that reads every token."""
    spec = bundle.manifest.reader
    reader = replace(spec, head=None, passes=tuple(replace(walk, head=None) for walk in spec.passes))
    return bundle.changed(reader=reader, gate=None, stages=(StageSpec(name="reader"),))


class TorchLstm:
    """The full-read LSTM in PyTorch, which is cuDNN's on a GPU, behind the calls that `mean_ms` makes."""

    def __init__(self, classifier: Classifier, device: str) -> None:
        import torch

        manifest, self._tokenizer = classifier.bundle.manifest, classifier.stages.tokenizer
        spec, self._torch, self._device = manifest.reader, torch, device
        # PyTorch has no int8 LSTM for a GPU, so fp16 stands for it.
        kind: dict[str, Any] = {
            "device": device,
            "dtype": torch.float32 if manifest.precision == "fp32" or device == "cpu" else torch.float16,
        }
        width = self._embedding_width(classifier.bundle)
        self._embedding = torch.nn.Embedding(self._tokenizer.embedding_rows, width, **kind)
        self._lstm = torch.nn.LSTM(
            width, spec.hidden, spec.layers, bidirectional=len(spec.passes) == 2, **kind
        )
        self._answer = torch.nn.Linear(spec.hidden, len(manifest.labels), **kind)
        torch.backends.cudnn.allow_tf32 = False

    @staticmethod
    def _embedding_width(bundle: Bundle) -> int:
        import onnx

        cell = onnx.load_from_string(bundle.graph_bytes("cell"))
        return next(table.dims[1] for table in cell.graph.initializer if table.name.startswith("embedding"))

    def predict_batch(self, texts: Sequence[str], stage: str) -> list[int]:
        torch, tokens = self._torch, self._tokenizer.encode_texts(texts)
        lengths = np.maximum(tokens.lengths, 1)
        padded = np.zeros((len(texts), lengths.max()), np.int32)
        padded[np.arange(lengths.max()) < tokens.lengths[:, None]] = self._tokenizer.rows_of(tokens.values)
        with torch.inference_mode():
            rows = torch.from_numpy(padded).to(self._device).T
            if len(texts) == 1:
                vectors = self._embedding(rows)
            else:  # packed, so that no padding is read
                packed = torch.nn.utils.rnn.pack_padded_sequence(
                    rows, torch.from_numpy(lengths), enforce_sorted=False
                )
                vectors = packed._replace(data=self._embedding(packed.data))
            return self._answer(self._lstm(vectors)[1][0][-1]).argmax(dim=1).tolist()

    def predict(self, text: str, stage: str) -> int:
        return self.predict_batch([text], stage)[0]

    def warm_up(self) -> None:
        """`mean_ms` makes the first calls itself."""


def torch_baseline(classifier: Classifier) -> TorchLstm | None:
    if not all(map(importlib.util.find_spec, ("torch", "onnx"))):
        return None
    import torch

    if classifier.backend.name == "cpu":
        return TorchLstm(classifier, "cpu")
    return TorchLstm(classifier, "cuda") if torch.cuda.is_available() else None


def measure(workload: Workload, backend: str, batch_sizes: Sequence[int]) -> list[dict[str, Any]]:
    """One row for each stage and batch size. The speed-up is over the faster of the two baselines."""

    def times(model: Any, stage: str) -> dict[int, float]:
        texts = workload.texts
        whole = {
            size: [texts[row % len(texts)] for row in range(max(len(texts) // size, 1) * size)]
            for size in batch_sizes
        }
        return {size: mean_ms(model, items, size, stage) for size, items in whole.items()}

    with Classifier(full_read(workload.bundles["reader"]), backend, progress=Notes()) as classifier:
        same_backend, baseline = times(classifier, "reader"), torch_baseline(classifier)
        in_torch = times(baseline, "reader") if baseline else {}
    rows = []
    for stage, bundle in workload.bundles.items():
        with Classifier(bundle, backend, progress=Notes()) as classifier:
            predictions, running = classifier.predict_batch(workload.texts, stage), classifier.backend
            for size, ms in times(classifier, stage).items():
                speed_up = min(same_backend[size], in_torch.get(size, np.inf)) / ms
                rows.append(
                    {
                        "backend": backend,
                        "device": running.device.name if isinstance(running, GpuBackend) else device_name(),
                        "precision": bundle.manifest.precision,
                        "stage": stage,
                        "gate_share": stage_share(classifier, predictions).get("gate", 0.0),
                        "read_fraction": read_fraction(predictions),
                        "batch": size,
                        "ms_per_text": ms,
                        "lstm_ms": same_backend[size],
                        "torch_lstm_ms": in_torch.get(size),
                        "speed_up": speed_up,
                        "target_met": speed_up >= TARGETS[stage],
                    }
                )
    return rows


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--bundle", type=Path)
    parser.add_argument("--data", help="texts for the bundle, in any format that `toolkit eval` reads")
    parser.add_argument(
        "--precision", choices=("fp32", "fp16", "int8"), default="fp16", help="of a generated model"
    )
    parser.add_argument(
        "--backend", choices=BACKENDS, action="append", help="the default is every GPU backend"
    )
    parser.add_argument("--batch-size", type=int, action="append", help="the default is 1, 32 and 1024")
    parser.add_argument("--texts", type=int, default=2048)
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    if (arguments.bundle is None) != (arguments.data is None):
        parser.error("--bundle and --data go together")
    if arguments.bundle:
        bundle = Bundle.load(arguments.bundle)
        if (bundle.manifest.target, bundle.manifest.task) != ("gpu", "classify"):
            parser.error("--bundle takes a classifier from `toolkit export --target gpu`")
        examples = sample_of(
            read_examples(arguments.data, bundle.manifest, labels="optional"), arguments.texts
        )
        workload = Workload(dict.fromkeys(TARGETS, bundle), list(examples.items))
    else:
        workload = generated_workload(arguments.texts, arguments.precision)

    rows = []
    for backend in arguments.backend or [name for name in BACKENDS if name != "cpu"]:
        try:
            rows += measure(workload, backend, arguments.batch_size or (1, 32, 1024))
        except ToolkitError as error:
            print(error, file=sys.stderr)
    if not rows:
        return 2
    cells = [
        [f"{value:.3g}" if isinstance(value, float) else value for value in row.values()] for row in rows
    ]
    jetson = msgspec.to_builtins(jetson_state())
    table = markdown_table(list(rows[0]), cells) + (f"\n\nJetson: {jetson}" if jetson else "")
    print(json.dumps({"jetson": jetson, "rows": rows}) if arguments.json else table)
    return 0 if all(row["target_met"] for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
