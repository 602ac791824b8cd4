"""Times real bundles from raw strings on each GPU backend that starts, beside the same models' CPU bundles.

    python benchmarks/gpu.py DATA_FOLDER [--out DIR]                      # trains and exports what --out lacks
    python benchmarks/gpu.py --bundle GPU_BUNDLE [--bundle CPU_BUNDLE] --data FILE

The exit status is 1 if a target is missed, and 2 if no GPU backend starts.
"""

import argparse
import importlib.util
import json
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
from common import Notes, markdown_table, read_split, trained
from msgspec.structs import replace

from toolkit.calib.timing import device_name, mean_ms
from toolkit.data.examples import Examples, read_examples
from toolkit.evaluation.metrics import read_fraction
from toolkit.profiling.device import device_of
from toolkit.profiling.profile import sample_of
from toolkit.profiling.sensors import jetson_state
from toolkit.runtime import BackendError, Bundle, Classifier
from toolkit.runtime.backends import BACKENDS
from toolkit.runtime.bundle.manifest import StageSpec

TARGETS = {"reader": 2, "cascade": 8}  # over a full-read LSTM on the same GPU, for long texts
LONG_TEXT_WINDOWS = 4
MOST_CALLS = 256
TAUGHT = {"teacher": "sentence-transformers/all-MiniLM-L6-v2"}


class Case(NamedTuple):
    name: str
    bundles: list[Path]  # of one model
    examples: Examples
    stages: Sequence[str]


def standard_cases(data: Path, out: Path) -> Iterator[Case]:
    def bundles(run: Path, rows: Any, **options: Any) -> list[Path]:
        return [
            trained(run, rows, precision, target=target, **options)
            for target, precision in (("cpu", "int8"), ("gpu", "fp16"))
        ]

    def few_rows(split: str) -> Examples | None:
        return read_split(data, "clinc150", "train_10") if split == "train" else None

    reviews, requests = (read_split(data, name, "test") for name in ("imdb", "clinc150"))
    default = bundles(out / "imdb" / "shuttle", partial(read_split, data, "imdb"))
    yield Case("IMDB, default", default, reviews, ("cascade", "reader"))
    taught = partial(bundles, out / "clinc150" / "10-0" / "taught", few_rows, **TAUGHT)
    yield Case("CLINC150, taught", taught(), requests, ("cascade", "reader"))
    yield Case("CLINC150, three stages", taught(with_teacher=True), requests, ("cascade", "teacher"))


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


def _microseconds(model: Any, case: Case, stage: str, batch_sizes: Sequence[int]) -> list[float]:
    """For one text, at each batch size. A cascade's time turns on a few texts, so it is given all of them."""
    texts, found = case.examples.items, []
    for size in batch_sizes:
        calls = max(len(texts) // size, 1)
        calls = calls if stage == "cascade" else min(calls, MOST_CALLS)
        batches = [texts[row % len(texts)] for row in range(calls * size)]
        found.append(1000 * mean_ms(model, batches, size, stage))
    return found


def measure(case: Case, path: Path, backend: str, batch_sizes: Sequence[int]) -> list[dict[str, Any]]:
    """One row for each stage. On long texts the speed-up is over the faster of two full-read LSTMs."""
    bundle, rows = Bundle.load(path), []

    def add(model: Any, stage: str, title: str, **figures: Any) -> list[float]:
        times = _microseconds(model, case, stage, batch_sizes)
        rows.append(setting | {"stage": title, **figures, "us": dict(zip(batch_sizes, times, strict=True))})
        return times

    with Classifier(bundle, backend, progress=Notes()) as classifier:
        gpu = device_of(classifier)
        setting = {"case": case.name, "backend": backend, "precision": bundle.manifest.precision}
        setting["device"] = gpu.name if gpu else device_name()
        for stage in case.stages:
            predictions = classifier.predict_batch(case.examples.items, stage)
            right = case.examples.right(predictions)
            figures = {
                "accuracy": float(right.mean()) if len(right) else None,
                "past_gate": float(np.mean([p.stage != "gate" for p in predictions])),
                "read_fraction": read_fraction(predictions),
            }
            add(classifier, stage, stage, **figures)
        reader, tokens = bundle.manifest.reader, np.mean([p.tokens_total for p in predictions])
        if classifier.backend.caveat:
            print(classifier.backend.caveat, file=sys.stderr)
    if bundle.manifest.target == "gpu" and reader and tokens > LONG_TEXT_WINDOWS * reader.R:
        with Classifier(full_read(bundle), backend, progress=Notes()) as classifier:
            baselines = [add(classifier, "reader", "full read")]
            if in_torch := torch_baseline(classifier):
                baselines.append(add(in_torch, "reader", "full read, PyTorch"))
        for row in (row for row in rows if row["stage"] in TARGETS):
            row["speed_up"] = (np.min(baselines, axis=0) / list(row["us"].values())).tolist()
            row["target_met"] = min(row["speed_up"]) >= TARGETS[row["stage"]]
    return rows


def table(rows: list[dict[str, Any]]) -> str:
    header = ["Model", "Stage", "Backend", "Accuracy", "Past the gate, %"]
    header += [f"µs a text, batch {size}" for size in rows[0]["us"]] + ["Over the full read"]
    cells = [
        [
            row["case"],
            row["stage"],
            f"{row['backend']}, {row['precision']}",
            *(row.get(share) and f"{row[share] * 100:.1f}" for share in ("accuracy", "past_gate")),
            *(f"{us:,.1f}" if us < 100 else f"{us:,.0f}" for us in row["us"].values()),
            " / ".join(f"{times:.1f}" for times in row.get("speed_up", ())),
        ]
        for row in rows
    ]
    return "; ".join(sorted({row["device"] for row in rows})) + "\n\n" + markdown_table(header, cells)


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", nargs="?", type=Path, help="with imdb/ and clinc150/")
    parser.add_argument("--out", type=Path, default=Path("benchmarks/out"), help="models are kept here")
    parser.add_argument("--bundle", type=Path, action="append", help="one of your own; repeat it")
    parser.add_argument("--data", help="texts for --bundle, in any format that `toolkit eval` reads")
    parser.add_argument(
        "--backend", choices=BACKENDS, action="append", help="the default is every GPU backend"
    )
    parser.add_argument("--batch-size", type=int, action="append", help="the default is 1, 32 and 1024")
    parser.add_argument("--texts", type=int, default=2048)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    if not bool(options.bundle) == bool(options.data) != bool(options.folder):
        parser.error("give a data folder, or else --bundle and --data")
    return options


def _own_case(bundles: list[Path], data: str) -> Case:
    manifest = Bundle.load(bundles[0]).manifest
    stages = ["cascade", *(stage.name for stage in manifest.stages if stage.name != "gate")]
    return Case(bundles[0].name, bundles, read_examples(data, manifest, labels="optional"), stages)


def main() -> int:
    options, rows = _arguments(), []
    own = options.bundle and [_own_case(options.bundle, options.data)]
    for case in own or standard_cases(options.folder, options.out):
        sampled = case._replace(examples=sample_of(case.examples, options.texts))
        for path in case.bundles:
            for_gpu = Bundle.load(path).manifest.target == "gpu"
            for backend in (options.backend or BACKENDS[1:]) if for_gpu else ["cpu"]:
                try:
                    rows += measure(sampled, path, backend, options.batch_size or (1, 32, 1024))
                except BackendError as error:
                    print(error, file=sys.stderr)
    if rows:
        jetson = msgspec.to_builtins(jetson_state())
        shown = table(rows) + (f"\n\nJetson: {jetson}" if jetson else "")
        print(json.dumps({"jetson": jetson, "rows": rows}) if options.json else shown)
    if not {row["backend"] for row in rows} & set(options.backend or BACKENDS[1:]):
        return 2
    return 0 if all(row.get("target_met", True) for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
