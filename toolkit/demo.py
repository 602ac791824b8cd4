"""`demo`: the whole chain on a generated sample."""

from dataclasses import dataclass
from pathlib import Path

from toolkit.data import generate_sample, write_csv
from toolkit.export import ExportReport, export
from toolkit.profiling.profile import ProfileReport, profile
from toolkit.runtime import Classifier, Explanation
from toolkit.runtime.bundle import atomic
from toolkit.runtime.progress import Progress
from toolkit.training import TrainReport, train

_TRAIN_FILE, _TEST_FILE = "generated-train.csv", "generated-test.csv"
_ENTRIES = {_TRAIN_FILE, _TEST_FILE, "run", "run.checkpoint", "bundle", "bundle.reference.zip"}
_LOCKS = {".run.lock", ".bundle.lock"}  # which a kill leaves behind
_EXPLAINED_TOKENS = range(50, 110)


@dataclass(frozen=True)
class DemoReport:
    train: TrainReport
    export: ExportReport
    profile: ProfileReport
    explanations: list[Explanation]


def run_demo(out: str | Path, *, force: bool = False, progress: Progress | None = None) -> DemoReport:
    with atomic.claimed(Path(out)):
        return _demo(Path(out), force, progress)


def _demo(out: Path, force: bool, progress: Progress | None) -> DemoReport:
    ours = _ENTRIES if (out / _TRAIN_FILE).is_file() else set()
    atomic.check_replaceable(out, "demo", ours | _LOCKS if ours else ours, force=force)
    test = generate_sample(500, seed=1)
    write_csv(generate_sample(3000, seed=0), out / _TRAIN_FILE)
    write_csv(test, out / _TEST_FILE)
    trained = train(
        out / _TRAIN_FILE,
        out / "run",
        embedding=64,
        epochs=8,
        cross_validate=False,
        force=force,
        progress=progress,
    )
    exported = export(out / "run", out / "bundle", force=force, progress=progress)
    timed = profile(out / "bundle", out / _TEST_FILE, progress=progress)
    with Classifier.load(out / "bundle") as classifier:
        answers = zip(test.texts, classifier.predict_batch(test.texts), strict=True)
        one_a_stage = {p.stage: text for text, p in answers if p.tokens_total in _EXPLAINED_TOKENS}
        explanations = [classifier.explain(text) for _, text in sorted(one_a_stage.items())]
    return DemoReport(trained, exported, timed, explanations)
