"""`parity`: a bundle against a run, which takes PyTorch, or against a reference, which does not."""

from collections.abc import Sequence
from pathlib import Path

from toolkit.data.examples import Source
from toolkit.data.source import LabelColumn
from toolkit.evaluation import ParityReport, Reference, compare
from toolkit.runtime import BundleError, Classifier, InputError
from toolkit.runtime.bundle import store
from toolkit.runtime.bundle.reference import ReferenceIndex
from toolkit.runtime.progress import Progress


def check_parity(
    source: str | Path,
    bundle: str | Path,
    data: Source | None = None,
    *,
    backend: str | None = None,
    threads: int = 1,
    text_columns: Sequence[str] = (),
    label_column: LabelColumn = None,
    progress: Progress | None = None,
) -> ParityReport:
    if not Path(source).exists():
        raise BundleError(f"There is no run or reference at {source}.")
    with Classifier.load(bundle, backend, threads) as classifier:
        if Path(source).is_dir() and not store.holds(Path(source), ReferenceIndex):
            from toolkit.export import record_reference

            reference = record_reference(
                source, classifier.bundle, data, text_columns, label_column, progress
            )
        elif data is not None:
            raise InputError("A reference holds its own texts. To check on DATA, give the run in its place.")
        else:
            reference = Reference.load(Path(source))
        return compare(reference, classifier)
