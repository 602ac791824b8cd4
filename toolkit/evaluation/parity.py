"""Compares a bundle with what PyTorch did. Nothing that is expected here is worked out by the core."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import scipy.special

from toolkit.calib.forms import FORMS, same
from toolkit.calib.mixing import Blend
from toolkit.data.examples import Examples
from toolkit.evaluation.reference import Reference
from toolkit.runtime import Classifier, InputError, Prediction
from toolkit.runtime.bundle.manifest import Manifest, StageSpec
from toolkit.runtime.core.tokenizer import Encoded
from toolkit.runtime.ragged import Ragged
from toolkit.runtime.stages import passes
from toolkit.runtime.stages.base import stack_logits
from toolkit.runtime.stages.reader import Reading

NEAR_TIE = 1e-3  # a decision made by less than this, in logits or probability, may go either way
_LOGIT_TOLERANCE = 2e-3
_STATE_TOLERANCE = {"fp32": 1e-4, "fp16": 2e-2, "int8": 0.1}  # error over size, as root mean squares
_CHANCE = 0.005  # a loss of accuracy this unlikely to be luck is a failure
_CLEAR_LEAD = 0.3  # in probability; lower precision should hardly ever overturn it
_CLEAR_AGREEMENT = 0.9


@dataclass(frozen=True)
class Check:
    name: str
    passed: bool
    detail: str
    figures: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class ParityReport:
    passed: bool
    backend: str
    provider: str
    precision: str
    texts: int
    checks: list[Check]

    def failures(self) -> str:
        return "; ".join(f"{check.name}: {check.detail}" for check in self.checks if not check.passed)


class _Expected(NamedTuple):
    """PyTorch's labels, and how close each was to being another."""

    labels: np.ndarray
    lead: np.ndarray  # in probability, over the runner-up
    near_tie: np.ndarray


def _agreement(name: str, agreed: np.ndarray, near_tie: np.ndarray, exact: bool) -> Check:
    """In fp32 every decision but a near-tie must be the same. Lower precision is only reported."""
    faults, ties = np.flatnonzero(~agreed & ~near_tie), int((~agreed & near_tie).sum())
    detail = f"{agreed.mean():.1%} agree"
    if exact:
        detail += f"; {ties} differ at near-ties" + (
            f", {len(faults)} elsewhere, first in text {faults[0]}" if len(faults) else ""
        )
    return Check(
        name, not (exact and len(faults)), detail, {"agreement": float(agreed.mean()), "near_ties": ties}
    )


class _Comparison:
    def __init__(self, reference: Reference, classifier: Classifier) -> None:
        self.reference, self.classifier, self.stages = reference, classifier, classifier.stages
        self.manifest, self.items = classifier.bundle.manifest, reference.examples.items
        self.exact = self.manifest.precision == "fp32"
        self.parts = classifier.batches(self.items)
        self.batches = [self.stages.encoder.encode(part) for part in self.parts]
        self.singles = [self.stages.encoder.encode([item]) for item in self.items]
        self.answers = (
            None if reference.examples.labels is None else reference.examples.answers(self.manifest.labels)
        )
        self.path_ties, self.form = reference.margin < NEAR_TIE, FORMS[self.manifest.multi_label]

    def _mixed(self, spec: StageSpec, logits: Sequence[np.ndarray]) -> np.ndarray:
        return self.form.probabilities(Blend(spec.mix, 0, spec.offsets).of(logits))

    def _expect(
        self, probabilities: np.ndarray, other_ties: np.ndarray, cutoffs: Sequence[float] = ()
    ) -> _Expected:
        lead = self.form.lead(probabilities, cutoffs)
        return _Expected(self.form.decide(probabilities, cutoffs), lead, other_ties | (lead < NEAR_TIE))

    def _own_labels(self, name: str, logits: np.ndarray, stage: str, ties: np.ndarray) -> Check:
        wanted = self.form.probabilities(self.reference.scores[stage].logits.astype(np.float64))
        return self._labels(
            name, self.form.decide(self.form.probabilities(logits)), self._expect(wanted, ties)
        )

    def token_ids(self) -> Check:
        found = [Ragged.join([batch.tokens for batch in way]) for way in (self.batches, self.singles)]
        wanted = self.reference.tokens
        for row in range(wanted.rows):
            if not all(np.array_equal(tokens.row(row), wanted.row(row)) for tokens in found):
                return Check("token ids", False, f"text {row} is the first to differ")
        return Check("token ids", True, f"all {len(wanted.values):,} are the same")

    def gate(self) -> Check:
        """The graph's logits and the runtime's, and the probabilities that it gives for each text alone."""
        gate, wanted = self.stages.gate, self.reference.scores["gate"].logits
        assert gate is not None
        graph = [gate.run_graph(gate.graph_inputs(part)) for part in self.parts]
        found = [np.vstack([outputs["logits"] for outputs in graph])]
        found.append(np.vstack([gate.score(part).scores.logits for part in self.parts]))
        errors = [np.abs(logits - wanted).max() / (1 + np.abs(wanted).max()) for logits in found]
        alone = np.array([self.classifier.predict(item, "gate").probabilities for item in self.items])
        errors.append(np.abs(alone - self._mixed(self.manifest.stages[0].alone(), found[1:])).max())
        for outputs, batch in zip(graph, self.batches, strict=True):
            if batch.evidence and not np.array_equal(outputs["evidence"][:, 0], batch.evidence.values):
                return Check("gate scores", False, "the graph's evidence differs")
        error, limit = (
            float(max(errors)),
            _STATE_TOLERANCE["fp32" if self.batches[0].evidence else self.manifest.precision],
        )
        return Check(
            "gate scores", error <= limit, f"largest error {error:.1e} (limit {limit:g})", {"error": error}
        )

    def forced_path(self, index: int) -> Check:
        spec, forced = self.manifest.required_reader(), self.reference.forced
        walk, name = spec.passes[index], f"state of {spec.passes[index].cell} on a forced path"
        wanted = forced.states[index].reshape(*forced.states.shape[1:3], -1, spec.hidden)
        state = passes.initial_state(spec, wanted.shape[1]).reshape(*wanted.shape[1:3], -1)
        state[..., : spec.hidden] = wanted[0]
        tokens = np.append(
            self.stages.tokenizer.rows_of(self.reference.tokens.values[: forced.ends.max()]), np.int32(0)
        )
        limit, errors = _STATE_TOLERANCE[self.manifest.precision], []
        with self.classifier.backend.workspace() as space:
            space.put({"state": state.reshape(len(state), -1), "tokens": tokens})
            if self.stages.tokenizer.unit == "sentence":
                space.put({"units": np.arange(len(tokens), dtype=np.int32)})
            for step, (start, end) in enumerate(zip(forced.starts, forced.ends, strict=True), 1):
                space.put({"start": start.astype(np.int32)[:, None], "end": end.astype(np.int32)[:, None]})
                self.stages.reader.read_window(space, walk, end - start)
                found = space.get("state")[0].reshape(state.shape)[..., : spec.hidden]
                gaps, sizes = (np.square(x).sum(axis=(0, 2)) for x in (found - wanted[step], wanted[step]))
                errors.append(float(np.sqrt(gaps / sizes).max()))
                if not errors[-1] <= limit:
                    detail = f"step {step} is the first to differ, by {errors[-1]:.1e} (limit {limit:g})"
                    return Check(name, False, detail, {"error": errors[-1], "first_step": step})
        return Check(
            name,
            True,
            f"largest error {max(errors):.1e} in {len(errors)} steps (limit {limit:g})",
            {"error": max(errors)},
        )

    def free_reading(
        self, name: str, read: Callable[[Encoded], Reading], batches: list[Encoded]
    ) -> list[Check]:
        readings = [read(batch) for batch in batches]
        logits, wanted = (
            stack_logits([reading.logits for reading in readings]),
            self.reference.scores["reader"].logits,
        )
        paths = [path for reading in readings for path in reading.windows.spans()]
        same_path = np.array(
            [[*map(list, path)] == self.reference.windows.row(row).tolist() for row, path in enumerate(paths)]
        )
        checks = [_agreement(f"{name}: jumps", same_path, self.path_ties, self.exact)]
        if self.exact:
            error = float(np.abs(logits - wanted)[same_path].max(initial=0))
            detail = f"largest error {error:.1e} (limit {_LOGIT_TOLERANCE:g})"
            checks.append(Check(f"{name}: scores", error <= _LOGIT_TOLERANCE, detail, {"error": error}))
        return [*checks, self._own_labels(f"{name}: labels", logits, "reader", self.path_ties)]

    def teacher(self) -> Check:
        logits = self.stages.by_name["teacher"].score(self.items).scores.logits
        return self._own_labels("teacher: labels", logits, "teacher", np.zeros(len(logits), bool))

    def _decided(self, predictions: Sequence[Prediction], unless: np.ndarray) -> np.ndarray:
        """A multi-label model that abstains shows no labels, so `unless` stands in for them."""
        if not self.manifest.multi_label:
            return np.array([p.classes.index(p.label) for p in predictions])
        given = Examples(self.items, [list(p.labels) for p in predictions]).answers(self.manifest.labels)
        return np.where([[p.reason is None] for p in predictions], given, unless)

    def cascade(self, name: str, predictions: Sequence[Prediction]) -> list[Check]:
        specs = self.manifest.stages
        scores = [self.reference.scores[spec.name] for spec in specs]
        ties, stage = np.zeros(len(self.items), bool), np.full(len(self.items), len(specs) - 1)
        mixes = [self._mixed(spec, [s.logits for s in scores[: len(spec.mix)]]) for spec in specs]
        for place in reversed(range(len(specs) - 1)):
            spec, trust = specs[place], scores[place].trust
            by_trust = spec.rule == "decision" and trust is not None
            certainty = np.asarray(trust) if by_trust else self.form.certainty(mixes[place], spec.cutoffs)
            ties |= np.abs(certainty - spec.threshold) < NEAR_TIE
            stage[certainty >= spec.threshold] = place
        names = np.array([spec.name for spec in specs])[stage]
        ties |= self.path_ties & (names != "gate")
        by_stage = [self._expect(own, ties, spec.cutoffs) for own, spec in zip(mixes, specs, strict=True)]
        expected = _Expected(
            *(np.stack(own)[stage, np.arange(len(stage))] for own in zip(*by_stage, strict=True))
        )
        return [
            _agreement(
                f"{name}: routing", names == np.array([p.stage for p in predictions]), ties, self.exact
            ),
            self._labels(f"{name}: labels", self._decided(predictions, expected.labels), expected),
        ]

    def _labels(self, name: str, labels: np.ndarray, expected: _Expected) -> Check:
        agreed = same(labels, expected.labels)
        if self.exact:
            return _agreement(name, agreed, expected.near_tie, exact=True)
        clear = expected.lead >= _CLEAR_LEAD
        passed = (~agreed & clear).sum() <= 1 + (1 - _CLEAR_AGREEMENT) * clear.sum()
        detail, figures = f"{agreed.mean():.1%} agree", {"agreement": float(agreed.mean())}
        if self.answers is not None:
            lost, gained = (int((~agreed & same(x, self.answers)).sum()) for x in (expected.labels, labels))
            figures["accuracy_change"] = (gained - lost) / len(labels)
            beyond_noise = scipy.special.bdtr(gained, lost + gained, 0.5) < _CHANCE  # a sign test
            detail += f"; accuracy {figures['accuracy_change'] * 100:+.2f} points" + ", beyond noise" * bool(
                beyond_noise
            )
            passed = passed and not beyond_noise
        return Check(name, bool(passed), detail, figures)


def check_same_model(model_id: str, manifest: Manifest) -> None:
    if model_id != manifest.model_id:
        raise InputError(
            f"These are different models: PyTorch's is {model_id} and the bundle's {manifest.model_id}. "
            "Use the run that the bundle was exported from, or the reference written beside it."
        )


def compare(reference: Reference, classifier: Classifier) -> ParityReport:
    """Check every path that the runtime can take against the reference."""
    manifest = classifier.bundle.manifest
    check_same_model(reference.model_id, manifest)
    if missing := [spec.name for spec in manifest.stages if spec.name not in reference.scores]:
        raise InputError(
            f"The reference has no {missing[0]} stage. Use the one that was written beside this bundle."
        )
    comparison = _Comparison(reference, classifier)
    checks = [comparison.token_ids()]
    if checks[0].passed:
        checks += [comparison.gate()] if manifest.gate else []
        checks += [comparison.forced_path(index) for index in range(len(manifest.passes))]
        if manifest.reader:
            checks += comparison.free_reading(
                "Python loop", classifier.stages.reader.read, comparison.batches
            )
        if "loop" in manifest.graphs:
            checks += comparison.free_reading(
                "composed graph", classifier.stages.reader.read_quickest, comparison.singles
            )
        checks += [comparison.teacher()] if "teacher" in manifest.graphs else []
        checks += comparison.cascade("cascade in batches", classifier.predict_batch(comparison.items))
        checks += comparison.cascade(
            "cascade one by one", [classifier.predict(item) for item in comparison.items]
        )
    backend = classifier.backend
    return ParityReport(
        all(c.passed for c in checks),
        backend.name,
        backend.provider,
        manifest.precision,
        len(comparison.items),
        checks,
    )
