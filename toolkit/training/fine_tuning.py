"""Fine-tunes a transformer on labelled rows."""

import numpy as np
import torch
from torch import Tensor, nn

from toolkit.models.teacher import Teacher
from toolkit.training.corpus import Corpus
from toolkit.training.fitting import Job, cross_entropy, fit

_SETTINGS = {"learning_rate": 5e-5, "batch_size": 32, "warm_up": 0.1, "anneal": True}
_TOKEN_COST = 16  # in an LSTM's tokens. It splits batches of long texts, whose attention would take 10 GB


def _has_bfloat16(device: torch.device) -> bool:
    """In hardware, where it trains nearly three times as fast. Older releases of PyTorch do not say for a CPU."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    known = device.type == "cpu" and hasattr(torch.cpu, "get_capabilities")
    return known and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def fine_tune(teacher: Teacher, train: Corpus, job: Job, epochs: int) -> None:
    """Every layer is trained but the word vectors."""
    teacher.network.get_input_embeddings().requires_grad_(False)
    inputs = [torch.tensor(teacher.pieces(str(text))[0]) for text in train.items]
    device, padding = teacher.network.device, teacher.network.config.pad_token_id or 0
    weights = torch.as_tensor(train.weights, device=device)

    def loss(batch: np.ndarray) -> Tensor:
        ids = nn.utils.rnn.pad_sequence(
            [inputs[row] for row in batch], batch_first=True, padding_value=-1
        ).to(device)
        with torch.autocast(device.type, torch.bfloat16, enabled=_has_bfloat16(device)):
            logits = teacher.train()(ids.masked_fill(ids < 0, padding), (ids >= 0).long())
        return (cross_entropy(logits, train.take(batch)) * weights[batch]).mean()

    trained = nn.ParameterList(x for x in teacher.parameters() if x.requires_grad)
    sizes, job = _TOKEN_COST * np.array([len(ids) for ids in inputs]), job.with_config(**_SETTINGS)
    fit("teacher", trained, loss, lambda: (0.0, "fine-tuned"), sizes, job, epochs=epochs)
    teacher.eval()
