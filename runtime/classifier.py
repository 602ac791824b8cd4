"""The class that an app embeds."""

import math
from collections.abc import Iterable, Sequence
from itertools import chain, repeat
from pathlib import Path
from typing import Any, cast

import msgspec
import numpy as np

from toolkit.runtime import inputs
from toolkit.runtime.backends import open_backend
from toolkit.runtime.bundle import Bundle
from toolkit.runtime.cascade import StageScores, route
from toolkit.runtime.errors import InputError
from toolkit.runtime.manifest import ReaderSpec, StageSpec
from toolkit.runtime.prediction import Explanation, Prediction
from toolkit.runtime.question import Item, Question
from toolkit.runtime.ragged import budget_slices
from toolkit.runtime.single import ShortCut
from toolkit.runtime.stages import Stages

_LEAST_TO_SHARE = 200_000  # characters' worth of the gate's time; less is quicker on one thread
_READER_WEIGHT = 28  # the reader's time for a character, roughly, over the gate's
_FEW_TEXTS = 4  # so few are quicker one by one, where there is a short cut
_SCRATCH_BYTES = 24  # that hashing takes for each character
_ROW_CHARACTERS = 16  # what even an empty text takes from a batch's budget


def _keep_scratch_memory(characters: int) -> None:
    """Stop glibc from handing each batch's arrays back to the system, which can triple the batch's time.

    It keeps twice the largest block that it has seen freed, up to 32 MB: see M_MMAP_THRESHOLD in mallopt(3).
    """
    np.empty(min(_SCRATCH_BYTES * characters, 30_000_000), np.uint8)


def _with_limits(bundle: Bundle, **limits: int | None) -> Bundle:
    given = {name: value for name, value in limits.items() if value is not None}
    if not given:
        return bundle
    if bundle.manifest.reader.head is None:
        raise InputError("R and N do not apply: this bundle's reader reads everything.")
    try:
        reader = msgspec.convert(msgspec.to_builtins(bundle.manifest.reader) | given, ReaderSpec)
    except msgspec.ValidationError as error:
        raise InputError(f"Bad R or N: {error}.") from None
    return bundle.changed(reader=reader)


class Classifier:
    """Classifies texts with a bundle. Safe to share between threads, and to pickle for worker processes.

    Its methods raise only `ToolkitError`s: `InputError`, `BundleError`, `BackendError`, `MissingExtraError`.
    """

    def __init__(
        self,
        bundle: Bundle,
        backend: str | None = None,
        threads: int = 1,
        *,
        jit: bool = False,
        **options: Any,
    ) -> None:
        if not isinstance(threads, int) or threads < 1:
            raise InputError(f"threads must be 1 or more, not {threads!r}.")
        self.bundle, self.threads, self._options = bundle, threads, options | {"jit": jit}
        self.backend = open_backend(bundle, backend, threads, **options)
        _keep_scratch_memory(self.backend.batch_characters)
        self.stages = Stages(bundle, self.backend)
        self.labels = bundle.manifest.labels
        self._make_plans()
        self._pool = None
        if threads > 1:
            from concurrent.futures import ThreadPoolExecutor

            self._pool = ThreadPoolExecutor(threads - 1, "toolkit")

    def _make_plans(self) -> None:
        stages = self.bundle.manifest.stages
        self._plans = {"cascade": stages} | {
            s.name: (StageSpec(name=s.name, mix=(s.sharpness,)),) for s in stages
        }
        kinds = {"gate": ShortCut, "reader": ShortCut}
        if self._options["jit"]:
            from toolkit.runtime.jit import CompiledShortCut

            kinds["gate"] = CompiledShortCut
        self._short_cuts = {
            name: kinds[plan[0].name].of(self.stages, plan)
            for name, plan in self._plans.items()
            if plan[0].name in kinds
        }

    def with_stages(self, stages: Sequence[StageSpec]) -> "Classifier":
        """A view with other thresholds or weights, on this classifier's backend."""
        view = object.__new__(type(self))
        view.__dict__.update(self.__dict__, bundle=self.bundle.changed(stages=tuple(stages)))
        view._make_plans()
        return view

    @classmethod
    def load(
        cls,
        path: str | Path,
        backend: str | None = None,
        threads: int = 1,
        *,
        R: int | None = None,
        N: int | None = None,
        jit: bool = False,
        **options: Any,
    ) -> "Classifier":
        """Open a bundle's folder or zip archive. `R` and `N` override the window and the shuttles allowed.

        `jit` compiles the gate for single texts, which takes the `jit` extra, half a second and about 135 MB.
        """
        return cls(_with_limits(Bundle.load(path), R=R, N=N), backend, threads, jit=jit, **options)

    def predict(self, text: Item, stage: str = "cascade") -> Prediction:
        """Classify one text with the cascade, or get one stage's own answer."""
        short_cut = self._short_cuts.get(stage)
        if (
            short_cut
            and type(text) is str
            and len(text) <= inputs.MAX_CHARACTERS
            and (answer := short_cut.predict(text))
        ):
            return answer
        plan = self._plan(stage)
        inputs.size_of(text, self.bundle.manifest.task)
        return self._classify([text], plan)[0]

    def predict_batch(self, texts: Iterable[Item], stage: str = "cascade") -> list[Prediction]:
        """One prediction for each text, in order."""
        plan = self._plan(stage)
        parts = self.batches(texts, stage)
        if sum(map(len, parts)) <= _FEW_TEXTS and self._short_cuts.get(stage) and self.stages.reader.composed:
            return [self.predict(text, stage) for part in parts for text in part]
        if self._pool is None or len(parts) < 2:
            return list(chain.from_iterable(self._classify(part, plan) for part in parts))
        # The calling thread works from the front, and takes back whatever the pool has not yet begun.
        futures = [self._pool.submit(self._classify, part, plan) for part in parts[:0:-1]][::-1]
        results = self._classify(parts[0], plan)
        for part, future in zip(parts[1:], futures, strict=True):
            results += self._classify(part, plan) if future.cancel() else future.result()
        return results

    def batches(self, texts: Iterable[Item], stage: str = "cascade") -> list[list[Item]]:
        """The texts, checked, in consecutive runs that each fit the backend's budget."""
        items, sizes = inputs.checked(texts, self.bundle.manifest.task)
        total = sum(sizes) + _ROW_CHARACTERS * len(sizes)
        shares = self.threads * math.ceil(total / (self.threads * self.backend.batch_characters))
        record = self.bundle.manifest.calibration
        skimmed = record.stage_share.get("gate", 0) if record and stage == "cascade" else stage == "gate"
        work = total * (1 + _READER_WEIGHT * (1 - skimmed))
        if shares == 1 or (work <= _LEAST_TO_SHARE and total <= self.backend.batch_characters):
            return [items] if items else []
        budget = min(total // shares + max(sizes) + _ROW_CHARACTERS, self.backend.batch_characters)
        return [items[part] for part in budget_slices(np.array(sizes) + _ROW_CHARACTERS, budget)]

    def explain(self, text: Item) -> Explanation:
        """The answer, and the windows that the reader reads in this text."""
        prediction, own = self.predict(text), self.predict(text, "reader")
        windows = self.stages.read(self.stages.encode([text])).windows.spans()[0]
        return Explanation(prediction, own, *self.stages.tokenizer.locate(text), windows)

    def _plan(self, stage: str) -> Sequence[StageSpec]:
        if not self._plans:
            raise InputError("This Classifier has been closed.")
        if stage not in self._plans:
            raise InputError(f"This bundle has no stage {stage!r}. Choose from {', '.join(self._plans)}.")
        return self._plans[stage]

    def _classify(self, items: list[Item], plan: Sequence[StageSpec]) -> list[Prediction]:
        stages = self.stages
        batch = stages.encode(items)
        tokens_read = np.zeros(len(items), np.int64)

        def score(position: int, rows: np.ndarray) -> StageScores:
            reached = (
                (items, batch) if len(rows) == len(items) else ([items[r] for r in rows], batch.take(rows))
            )
            scores, read = stages.score(plan[position].name, *reached)
            if read is not None:
                tokens_read[rows] = read
            return scores

        probabilities, answered_by = route(plan, len(items), score)
        best, rows = probabilities.argmax(axis=1).tolist(), probabilities.tolist()
        if batch.candidates is None:
            choices: Iterable[tuple[str, ...]] = repeat(self.labels)
            labels = [self.labels[index] for index in best]
        else:
            choices = [tuple(question.candidates) for question in cast("list[Question]", items)]
            labels = [words[index] for words, index in zip(choices, best, strict=True)]
            rows = [row[: len(words)] for row, words in zip(rows, choices, strict=True)]
        names = [plan[position].name for position in answered_by.tolist()]
        confidences, totals = probabilities.max(axis=1).tolist(), batch.tokens.lengths.tolist()
        return list(map(Prediction, labels, confidences, names, tokens_read.tolist(), totals, choices, rows))

    def warm_up(self) -> None:
        """Start every graph now, so that no later call waits for one."""
        self.backend.warm_up()

    def close(self) -> None:
        self._plans, self._short_cuts = {}, {}
        if self._pool is not None:
            self._pool.shutdown()
        self.backend.close()

    def __enter__(self) -> "Classifier":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getstate__(self) -> tuple[Any, ...]:
        return self.bundle, self.backend.name, self.threads, self._options

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        Classifier.__init__(self, *state[:3], **state[3])
