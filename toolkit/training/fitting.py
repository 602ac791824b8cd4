"""The epoch loop that every network shares: batches by length, the best epoch, and resuming."""

import copy
import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec
import numpy as np
import torch
from torch import Tensor, nn

from toolkit.runtime.progress import Progress
from toolkit.runtime.ragged import budget_slices
from toolkit.training.checkpoint import Checkpoint
from toolkit.training.config import TrainConfig
from toolkit.training.corpus import Corpus
from toolkit.training.vectors import SPREAD

_POOL_BATCHES = 30  # rows are sorted by length within this many batches
_BATCH_TOKENS = 100_000
_TUNING_EPOCHS = 2
_ONE_WORD_SHARE = 0.15


@dataclass(frozen=True)
class Job:
    """What the steps of one training run share."""

    config: TrainConfig
    progress: Progress
    checkpoint: Checkpoint
    tilt: np.ndarray = field(default_factory=lambda: np.zeros(0))  # the logarithm of each class's weight
    title: str = "{}"  # tells this model's parts from those of others in the run
    brief: bool = False  # report only the last epoch
    keeps_last: bool = False  # the last epoch, and not the best

    def name(self, part: str) -> str:
        return self.title.format(part)

    def with_config(self, **changes: Any) -> "Job":
        return replace(self, config=msgspec.structs.replace(self.config, **changes))

    def for_fold(self, number: int, folds: int) -> "Job":
        """No epoch is chosen, so that a fold's scores stand for those of the last fit, on every row."""
        if number > folds:
            return replace(self, keeps_last=True)
        return replace(self, title=f"{self.title}, fold {number} of {folds}", brief=True, keeps_last=True)


def cross_entropy(logits: Tensor, batch: Corpus, rows: Tensor | slice = slice(None)) -> Tensor:
    """The loss of each of `rows`, before weighting."""
    targets = torch.as_tensor(
        batch.answers if batch.soft is None else batch.soft.toarray(), device=logits.device
    )
    if batch.form.exclusive:
        return nn.functional.cross_entropy(logits, targets[rows], reduction="none")
    return nn.functional.binary_cross_entropy_with_logits(
        logits, targets[rows].to(logits), reduction="none"
    ).sum(dim=1)


def _batches(sizes: np.ndarray, batch_size: int, rng: np.random.Generator) -> list[np.ndarray]:
    batches = []
    for pool in np.array_split(
        rng.permutation(len(sizes)), math.ceil(len(sizes) / batch_size / _POOL_BATCHES)
    ):
        pool = pool[sizes[pool].argsort(kind="stable")]
        for rows in np.array_split(pool, math.ceil(len(pool) / batch_size)):
            parts = [slice(None)] if sizes[rows[-1]] * len(rows) <= _BATCH_TOKENS else _halved(sizes[rows])
            batches += [rows[part] for part in parts]
    return [batches[index] for index in rng.permutation(len(batches))]


def _halved(sizes: np.ndarray) -> list[slice]:
    """Split rows so that one huge text pads no others."""
    return budget_slices(np.maximum(sizes, _BATCH_TOKENS / 64), _BATCH_TOKENS // 2)


@contextmanager
def repeatable(config: TrainConfig) -> Iterator[None]:
    """Use kernels that give the same sums each time, and leave the caller's random state as it was."""
    if (
        config.reader == "none" and not config.teacher
    ):  # nothing runs in PyTorch, and this takes seconds to set up
        yield
        return
    on_gpu = str(config.device).startswith("cuda")
    if on_gpu:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # cuBLAS is repeatable only with this
    was_on = torch.are_deterministic_algorithms_enabled()
    warned_only = torch.is_deterministic_algorithms_warn_only_enabled()
    deterministic: Any = torch.utils.deterministic  # its settings are made at run time
    was_filling = deterministic.fill_uninitialized_memory
    torch.use_deterministic_algorithms(True, warn_only=True)
    deterministic.fill_uninitialized_memory = False  # an LSTM's scratch space takes long to fill
    try:
        with torch.random.fork_rng([torch.device(str(config.device))] if on_gpu else []):
            yield
    finally:
        torch.use_deterministic_algorithms(was_on, warn_only=warned_only)
        deterministic.fill_uninitialized_memory = was_filling


@contextmanager
def _worst_case(network: nn.Module, strength: float) -> Iterator[None]:
    """Nudge the word vectors the way that raises the loss most, by `strength` vector lengths in all.

    No one word takes much of that, or a task that hangs on a few words could not be learnt.
    """
    nudges = []
    for module in network.modules():
        if isinstance(module, nn.Embedding | nn.EmbeddingBag) and (slopes := module.weight.grad) is not None:
            steepness = slopes.norm(dim=1, keepdim=True)
            scale = torch.maximum(steepness.norm(), steepness / _ONE_WORD_SHARE).clamp(min=1e-12)
            nudges.append((module.weight, slopes * (strength * SPREAD * math.sqrt(slopes.shape[1]) / scale)))
    for table, nudge in nudges:
        table.data += nudge
    yield
    for table, nudge in nudges:
        table.data -= nudge


def _schedule(done: float, config: TrainConfig) -> float:
    """The share of the learning rate to use when this share of the steps is done."""
    if done < config.warm_up:
        return 0.01 + done / config.warm_up
    return (1 - done) / (1 - config.warm_up) if config.anneal else 1


def fit(
    name: str,
    network: nn.Module,
    loss: Callable[[np.ndarray], Tensor],
    judge: Callable[[], tuple[float, str]],
    sizes: np.ndarray,
    job: Job,
    *,
    epochs: int | None = None,
    tuning: bool = False,
    chance: float | None = None,
) -> None:
    """Minimise `loss(rows)` and leave `network` as it was after the epoch that `judge` scored highest.

    `sizes` is the number of tokens that each row costs. `judge` also returns a line to show.
    `tuning` is a short, gentle schedule for a network that is already trained. `chance`, the loss
    of a blind guess, turns on adversarial training.
    """
    config, name = job.config, job.name(name)
    epochs, rate = epochs or config.epochs, config.learning_rate
    if tuning:
        name, epochs, rate = f"{name} on all rows", _TUNING_EPOCHS, rate / 3
    assert epochs is not None and config.batch_size is not None
    optimiser = torch.optim.Adam([x for x in network.parameters() if x.requires_grad], fused=True)
    saved = job.checkpoint.load(name) or {"epoch": 0, "score": -math.inf, "best": None}
    if 0 < saved["epoch"] < epochs:
        network.load_state_dict(saved["network"])
        optimiser.load_state_dict(saved["optimiser"])
        job.progress.note(f"{name}: resuming after epoch {saved['epoch']}")
    for epoch in range(saved["epoch"], epochs):
        rng = np.random.default_rng([config.seed, epoch])
        batches = _batches(sizes, config.batch_size, rng)
        network.train()
        for step, rows in enumerate(job.progress.track(batches, f"{name}, epoch {epoch + 1} of {epochs}")):
            done = (epoch + step / len(batches)) / epochs
            optimiser.param_groups[0]["lr"] = rate * _schedule(done, config)
            optimiser.zero_grad()
            torch.manual_seed(seed := int(rng.integers(2**62)))
            value = loss(rows)
            value.backward()
            # Only a model that fits its rows is held back: one that has yet to find the signal would lose it.
            if chance and config.adversarial and (fitted := min(1.6 - 2 * value.item() / chance, 1)) > 0:
                torch.manual_seed(seed)  # the same dropout and moves, or the nudge would miss its mark
                with _worst_case(network, config.adversarial * fitted):
                    loss(rows).backward()
            nn.utils.clip_grad_norm_(network.parameters(), 1.0)
            optimiser.step()
        network.eval()
        score, line = judge()
        last = epoch + 1 == epochs
        if last or not job.brief:
            job.progress.note(f"{name}, epoch {epoch + 1} of {epochs}: {line}")
        if job.keeps_last or score >= saved["score"] or saved["best"] is None:
            saved |= {"score": score, "best": copy.deepcopy(network.state_dict())}
        saved |= {"epoch": epoch + 1, "network": network.state_dict(), "optimiser": optimiser.state_dict()}
        if last or not job.brief:
            job.checkpoint.save(name, {"epoch": epochs, "best": saved["best"]} if last else saved)
    network.load_state_dict(saved["best"])
    network.eval()
