"""The class that an app embeds."""

import warnings
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Any
from weakref import WeakSet

from toolkit.runtime import attribution, core, inputs
from toolkit.runtime.backends import open_backend
from toolkit.runtime.batching import Batcher
from toolkit.runtime.bundle import Bundle
from toolkit.runtime.bundle.manifest import StageSpec
from toolkit.runtime.core.kernel import Router
from toolkit.runtime.errors import BundleError, InputError
from toolkit.runtime.explanation import Explanation
from toolkit.runtime.prediction import Prediction
from toolkit.runtime.question import Item
from toolkit.runtime.stages import Stages
from toolkit.runtime.stages.cascade import plans_of, router_for


@cache
def _warn_once_that_it_is_slow() -> None:
    warnings.warn(core.NOT_COMPILED, RuntimeWarning, stacklevel=3)


class Classifier:
    """Classifies texts with a bundle. Safe to share between threads, and to pickle for worker processes.

    Its methods raise only `ToolkitError`s: `InputError`, `BundleError`, `BackendError`, `MissingExtraError`.
    """

    path: Path | None = None  # where `load` found the bundle

    def __init__(self, bundle: Bundle, backend: str | None = None, threads: int = 1, **options: Any) -> None:
        if not isinstance(threads, int) or threads < 1:
            raise InputError(f"threads must be 1 or more, not {threads!r}.")
        self.bundle, self.threads, self._options = bundle, threads, options
        self.labels = bundle.manifest.labels
        self.backend = open_backend(bundle, backend, threads, **options)
        self.stages = Stages(bundle, self.backend)
        self._batcher = Batcher(self.backend.batch_characters, len(self.labels), threads)
        self._views: WeakSet[Classifier] = WeakSet()  # which they share
        self._plan()

    def _plan(self) -> None:
        plans = plans_of(self.bundle.manifest.stages)
        try:
            self._routers = {
                name: router_for(self.stages.by_name, plan, self.labels, self.stages.strangeness)
                for name, plan in plans.items()
            }
        except ValueError as error:
            raise BundleError(f"The bundle's manifest is damaged: {error}.") from error

    def with_stages(self, stages: Sequence[StageSpec]) -> "Classifier":
        """A view with other thresholds or weights, on this classifier's backend. It lasts until either closes."""
        self._router("cascade")
        view = object.__new__(type(self))
        view.__dict__.update(self.__dict__, bundle=self.bundle.changed(stages=tuple(stages)))
        view._plan()
        self._views.add(view)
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
        **options: Any,
    ) -> "Classifier":
        """Open a bundle's folder or zip archive. `R` and `N` override the window and the shuttles allowed."""
        if not core.COMPILED:
            _warn_once_that_it_is_slow()
        classifier = cls(Bundle.load(path).with_limits(R=R, N=N), backend, threads, **options)
        classifier.path = Path(path).absolute()
        return classifier

    def predict(self, text: Item, stage: str = "cascade") -> Prediction:
        """Classify one text with the cascade, or get one stage's own answer."""
        router = self._routers.get(stage) or self._router(stage)
        if (answer := router.classify_text(text)) is not None:
            return answer
        inputs.size_of(text, self.bundle.manifest.task)
        return router.classify([text])[0]

    def predict_batch(self, texts: Iterable[Item], stage: str = "cascade") -> list[Prediction]:
        """One prediction for each text, in order."""
        return self._batcher.run(self._router(stage).classify, self.batches(texts, stage))

    def batches(self, texts: Iterable[Item], stage: str = "cascade") -> list[list[Item]]:
        """The texts, checked, in consecutive runs that each fit the backend's budget."""
        manifest = self.bundle.manifest
        record = manifest.calibration
        skimmed = record.stage_share.get("gate", 0) if record and stage == "cascade" else stage == "gate"
        return self._batcher.parts(*inputs.checked(texts, manifest.task), 1 - skimmed)

    def explain(self, text: Item, label: str | None = None) -> Explanation:
        """The answer, how it was routed, and each token's push towards `label`, by default the likeliest."""
        prediction, specs = self.predict(text), self.bundle.manifest.stages
        own = self.predict(text, "reader") if self.bundle.manifest.reader else None
        return attribution.explain(self.stages, specs, text, prediction, own, label)

    def _router(self, stage: str) -> Router:
        if not self._routers:
            raise InputError("This Classifier has been closed.")
        if stage not in self._routers:
            raise InputError(f"This bundle has no stage {stage!r}. Choose from {', '.join(self._routers)}.")
        return self._routers[stage]

    def warm_up(self) -> None:
        """Start every graph now, so that no later call waits for one."""
        tokenizer = self.stages.tokenizer
        tokenizer.rows_of(tokenizer.encode_texts(["é"]).values)  # the tables of Unicode and of the vocabulary
        self.backend.warm_up()

    def close(self) -> None:
        self._routers = {}
        if self not in self._views:
            for view in self._views:
                view.close()
            self._batcher.close()
            self.backend.close()

    def __enter__(self) -> "Classifier":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getstate__(self) -> tuple[Any, ...]:
        return self.bundle, self.backend.name, self.threads, self._options, self.path

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        Classifier.__init__(self, *state[:3], **state[3])
        self.path = state[4]
