"""A Hugging Face model as a teacher: a ready text classifier, or an encoder with a linear head."""

import copy
import io
import logging
import tempfile
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from toolkit.runtime.bundle.manifest import PADDED_IDS
from toolkit.runtime.core.folding import normal_form
from toolkit.runtime.errors import InputError, needs_extra
from toolkit.runtime.progress import Progress
from toolkit.runtime.ragged import budget_slices
from toolkit.runtime.stages.teacher import TEACHER_TOKENIZER_FILE, TeacherTokenizer

with needs_extra("teacher"):
    import transformers

_PREFIX = "teacher."  # of the model's files within a run
_HEAD_FILE = "teacher_head.safetensors"
_LONGEST_INPUT = 512
_BATCH_TOKENS = 1024

Runner = Callable[[np.ndarray], np.ndarray]


def from_hub(loader: Any, name: str, **options: Any) -> Any:
    """Load from the hub or a folder, running none of the model's own code."""
    path = Path(name)
    if not path.exists() and (name.startswith((".", "/", "~")) or ("/" in name and path.parent.is_dir())):
        raise InputError(f"There is no model folder at {name}.")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        return loader.from_pretrained(name, trust_remote_code=False, **options)
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot load the Hugging Face model {name}: {str(error).splitlines()[0]}"
        ) from error


def _matching_outputs(names: dict[int, str], labels: Sequence[str]) -> list[int]:
    """The teacher's output for each label: the one of that name, whatever its case; `LABEL_3` is also `3`."""
    outputs = []
    for label in labels:
        matches = [
            i
            for i, name in names.items()
            if label.casefold() in (name.casefold(), name.removeprefix("LABEL_"))
        ]
        if len(matches) != 1:
            raise InputError(
                f"The teacher has no output for the label {label!r}; its labels are {', '.join(names.values())}. "
                "Rename yours to match, or give an encoder, which then learns your labels."
            )
        outputs.append(int(matches[0]))
    return outputs


def tokenizer_json(name: str, network: Any) -> bytes:
    """The model's tokenizer, with no padding, and with its truncation set to the model's longest input."""
    tokenizer = from_hub(transformers.AutoTokenizer, name)
    positions = getattr(network.config, "max_position_embeddings", _LONGEST_INPUT)
    tokenizer.backend_tokenizer.no_padding()
    tokenizer.backend_tokenizer.enable_truncation(min(tokenizer.model_max_length, positions, _LONGEST_INPUT))
    return tokenizer.backend_tokenizer.to_str().encode()


class Transformer(nn.Module):
    """`forward` takes token ids [input, token] to one vector for each input."""

    def __init__(self, network: Any, tokenizer_json: bytes) -> None:
        super().__init__()
        self.network, self.tokenizer_json = network.float().eval(), tokenizer_json
        self.tokenizer = TeacherTokenizer(tokenizer_json)

    def pieces(self, text: str) -> list[list[int]]:
        return self.tokenizer.pieces(normal_form(text))

    @torch.no_grad()
    def _run(self, ids: np.ndarray) -> np.ndarray:
        return self(torch.as_tensor(ids, device=self.network.device)).cpu().numpy()

    def outputs(
        self, texts: Sequence[str], progress: Progress | None = None, run: Runner | None = None
    ) -> np.ndarray:
        """Inputs of one length are batched together, so nothing is padded. `run` may stand in for PyTorch."""
        by_length: dict[int, list[tuple[int, list[int]]]] = {}
        for row, text in enumerate(texts):
            for piece in self.pieces(text):
                by_length.setdefault(len(piece), []).append((row, piece))
        batches = [
            group[part]
            for size, group in by_length.items()
            for part in budget_slices([size] * len(group), _BATCH_TOKENS)
        ]
        sums, sizes = np.zeros((0, 0), np.float32), np.zeros((len(texts), 1), np.float32)
        for batch in (progress or Progress()).track(batches, "teacher"):
            rows, ids = (np.array(column) for column in zip(*batch, strict=True))
            found = (run or self._run)(ids)
            sums = sums if len(sums) else np.zeros((len(texts), found.shape[1]), np.float32)
            np.add.at(sums, rows, found * ids.shape[1])
            np.add.at(sizes, rows, ids.shape[1])
        return np.divide(sums, sizes, out=sums)

    def _example(self) -> Tensor:
        return torch.tensor([self.pieces("An example, of a few tokens.")[0]] * 2)

    def to_onnx(self, int8: bool) -> bytes:
        """A graph from `ids` [batch, tokens], unpadded, to `logits`."""
        graph = _traced(self, self._example(), "ids", "tokens")
        return _quantised(graph) if int8 else graph

    def quick_runner(self) -> Runner | None:
        """On a CPU, the int8 graph scores about four times as fast as PyTorch."""
        if self.network.device.type != "cpu":
            return None
        with needs_extra("cpu"):
            import onnxruntime as ort

        options = ort.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        session = ort.InferenceSession(self.to_onnx(int8=True), options, ["CPUExecutionProvider"])
        return lambda ids: session.run(None, {"ids": ids})[0]


def _pooled(network: Any, ids: Tensor, mask: Tensor | None) -> Tensor:
    encoder = network.get_encoder() if network.config.is_encoder_decoder else network.base_model
    states = encoder(input_ids=ids, attention_mask=mask).last_hidden_state
    kept = states if mask is None else states * mask[..., None]
    return nn.functional.normalize(kept.float().mean(dim=1), dim=1)  # a sum's squares could overflow fp16


class Meanings(Transformer):
    """The mean of the last layer, at unit length, as sentence encoders are used."""

    def forward(self, ids: Tensor, mask: Tensor | None = None) -> Tensor:
        return _pooled(self.network, ids, mask)


class Teacher(Transformer):
    """Gives logits in the order of the user's labels."""

    def meanings(self) -> Meanings:
        return Meanings(self.network, self.tokenizer_json)

    def to_padded_onnx(self, fp16: bool) -> bytes:
        """A graph for a GPU, from int32 ids [batch, length] that are padded with -1, to fp32 `logits`."""
        example = self._example().int()
        example[1, -1] = -1  # or the trace might leave out the mask
        return _traced(_Padded(self, fp16), example, PADDED_IDS, "length")

    def to_files(self) -> dict[str, bytes]:
        with tempfile.TemporaryDirectory() as folder:
            self.network.save_pretrained(folder)
            files = {_PREFIX + file.name: file.read_bytes() for file in Path(folder).iterdir()}
        return files | {TEACHER_TOKENIZER_FILE: self.tokenizer_json}


class ClassifierTeacher(Teacher):
    """A model that has a classifier of its own."""

    def __init__(self, network: Any, tokenizer_json: bytes, labels: Sequence[str]) -> None:
        super().__init__(network, tokenizer_json)
        self._outputs = _matching_outputs(network.config.id2label, labels)

    def forward(self, ids: Tensor, mask: Tensor | None = None) -> Tensor:
        return self.network(input_ids=ids, attention_mask=mask).logits[:, self._outputs]


class EncoderTeacher(Teacher):
    """An encoder, and a linear `head` on its meanings, which training fits."""

    def __init__(self, network: Any, tokenizer_json: bytes, labels: Sequence[str]) -> None:
        super().__init__(network, tokenizer_json)
        self.head = nn.Linear(network.config.hidden_size, len(labels))

    def forward(self, ids: Tensor, mask: Tensor | None = None) -> Tensor:
        meanings = _pooled(self.network, ids, mask)
        with torch.autocast(
            ids.device.type, enabled=False
        ):  # its weights are large, and would magnify rounding
            return self.head(meanings)

    def to_files(self) -> dict[str, bytes]:
        return super().to_files() | {_HEAD_FILE: safetensors.torch.save(self.head.state_dict())}


class _Padded(nn.Module):
    def __init__(self, teacher: Teacher, fp16: bool) -> None:
        super().__init__()
        self.teacher = copy.deepcopy(teacher)
        self.teacher.network.to(torch.float16 if fp16 else torch.float32)

    def forward(self, ids: Tensor) -> Tensor:
        mask, filler = ids > -1, self.teacher.network.config.pad_token_id or 0
        return self.teacher(torch.where(mask, ids, filler).long(), mask.int()).float()


def _traced(model: nn.Module, example: Tensor, name: str, length: str) -> bytes:
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about tracing; the parity check is what vouches for the graph
        torch.onnx.export(
            model.cpu().eval(),
            (example,),
            buffer,  # type: ignore[arg-type]
            input_names=[name],
            output_names=["logits"],
            dynamic_axes={name: {0: "batch", 1: length}, "logits": {0: "batch"}},
            opset_version=17,
            dynamo=False,  # the newer exporter cannot write opset 17 at IR 8
        )
    return buffer.getvalue()


def _network(name: str, bare: bool, **options: Any) -> Any:
    loader = transformers.AutoModel if bare else transformers.AutoModelForSequenceClassification
    return from_hub(loader, name, attn_implementation="eager", **options)


def open_teacher(name: str, labels: Sequence[str]) -> Teacher:
    config = from_hub(transformers.AutoConfig, name)
    bare = not any(kind.endswith("ForSequenceClassification") for kind in config.architectures or [])
    network = _network(name, bare)
    return (EncoderTeacher if bare else ClassifierTeacher)(network, tokenizer_json(name, network), labels)


def stored_teacher(files: dict[str, bytes], labels: Sequence[str]) -> Teacher:
    with tempfile.TemporaryDirectory() as folder:
        for name in filter(lambda name: name.startswith(_PREFIX), files):
            Path(folder, name.removeprefix(_PREFIX)).write_bytes(files[name])
        network = _network(folder, _HEAD_FILE in files, use_safetensors=True)
    if _HEAD_FILE not in files:
        return ClassifierTeacher(network, files[TEACHER_TOKENIZER_FILE], labels)
    teacher = EncoderTeacher(network, files[TEACHER_TOKENIZER_FILE], labels)
    teacher.head.load_state_dict(safetensors.torch.load(files[_HEAD_FILE]))
    return teacher


def _quantised(graph: bytes) -> bytes:
    with needs_extra("cpu"):
        from onnxruntime.quantization import quantize_dynamic

    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "fp32.onnx"), Path(folder, "int8.onnx")
        source.write_bytes(graph)
        logging.disable(
            logging.WARNING
        )  # it advises, on the root logger, a step that this graph does not need
        try:
            quantize_dynamic(source, target, per_channel=True, reduce_range=True)
        finally:
            logging.disable(logging.NOTSET)
        return target.read_bytes()
