"""Bulk scoring on Ray Data, for jobs that outgrow one machine. Below that, `toolkit predict --input` is quicker.

    pip install 'ray[data]'
    python examples/bulk_ray.py BUNDLE INPUT.parquet OUTPUT_FOLDER

A `Classifier` pickles with its bundle, so the workers need shuttle-toolkit installed but no shared disk for it.
"""

import argparse
from pathlib import Path

import pyarrow as pa

from toolkit.runtime import Classifier


class Scorer:
    """Adds `predicted_label` and `confidence` to each row. A null text counts as an empty one."""

    def __init__(self, classifier: Classifier, column: str) -> None:
        self._classifier, self._column = classifier, column

    def __call__(self, rows: pa.Table) -> pa.Table:
        found = self._classifier.predict_batch(text or "" for text in rows[self._column].to_pylist())
        rows = rows.append_column("predicted_label", pa.array([p.label for p in found], pa.string()))
        return rows.append_column("confidence", pa.array([p.confidence for p in found], pa.float64()))


def score(bundle: str | Path, source: str, target: str, column: str = "text", workers: int = 1) -> None:
    import ray

    scored = ray.data.read_parquet(source).map_batches(
        Scorer,
        fn_constructor_args=(Classifier.load(bundle), column),
        batch_format="pyarrow",
        batch_size=4096,
        compute=ray.data.ActorPoolStrategy(min_size=1, max_size=workers),
    )
    scored.write_parquet(target, mode=ray.data.SaveMode.ERROR)  # never mix these with an earlier job's files


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("bundle", "source", "target"):
        parser.add_argument(name)
    parser.add_argument("--column", default="text")
    parser.add_argument("--workers", type=int, default=1)
    score(**vars(parser.parse_args()))
