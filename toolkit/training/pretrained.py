"""Word vectors from a word2vec or GloVe file, or from a Hugging Face model's input layer."""

import gzip
import mmap
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from toolkit.data.examples import as_text
from toolkit.runtime import InputError
from toolkit.runtime.core.tokenizer import Tokenizer
from toolkit.runtime.question import Item
from toolkit.training.config import TrainConfig
from toolkit.training.vectors import reduced

_FILE_SUFFIXES = (".txt", ".vec", ".bin", ".gz")


def _binary_entries(data: bytes | mmap.mmap, at: int, count: int, size: int) -> Iterator[tuple[bytes, bytes]]:
    for _ in range(count):
        space = data.find(b" ", at)
        if space < 0 or space + 1 + 4 * size > len(data):
            raise ValueError("it ends before its last vector")
        yield data[at:space].strip(), data[space + 1 : space + 1 + 4 * size]
        at = space + 1 + 4 * size


def _file_vectors(path: Path, wanted: set[str]) -> Iterator[tuple[str, np.ndarray]]:
    """The entries whose folded word is wanted. A name with `.bin` in it is in word2vec's binary format."""
    with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
        first = file.readline().removeprefix(b"\xef\xbb\xbf")
        header = re.fullmatch(rb"(\d+) (\d+)\s*", first)
        size = int(header[2]) if header else len(first.split()) - 1
        if size < 1 or (".bin" in path.suffixes and not header):
            raise ValueError("its first line is neither a header nor a word with its vector")
        if header and ".bin" in path.suffixes:
            zipped = path.suffix == ".gz"
            data = file.read() if zipped else mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            for raw, vector in _binary_entries(data, 0 if zipped else len(first), int(header[1]), size):
                if (word := raw.decode(errors="replace")).casefold() in wanted:
                    yield word, np.frombuffer(vector, "<f4")
            return
        for lines in ([] if header else [first], file):
            for line in lines:
                if (word := line[: line.find(b" ")].decode(errors="replace")).casefold() in wanted:
                    fields = line.split()
                    if len(fields) <= size:
                        raise ValueError(f"the vector of {word!r} has {len(fields) - 1} numbers, not {size}")
                    if len(fields) == size + 1:  # GloVe has a few entries with spaces in the word
                        yield word, np.array(fields[1:], np.float32)


def _from_file(path: Path, words: Sequence[str]) -> dict[str, np.ndarray]:
    found: dict[str, np.ndarray] = {}
    try:
        for word, vector in _file_vectors(path, set(words)):
            if word == word.casefold() or word.casefold() not in found:
                found[word.casefold()] = vector
    except (OSError, EOFError, ValueError) as error:
        raise InputError(f"Cannot read word vectors from {path}: {error}.") from error
    return found


def _from_model(name: str, words: Sequence[str]) -> dict[str, np.ndarray]:
    from toolkit.models.teacher import from_hub, transformers

    table = from_hub(transformers.AutoModel, name).get_input_embeddings().weight.detach().float().numpy()
    pieces = from_hub(transformers.AutoTokenizer, name)(
        [f" {word}" for word in words], add_special_tokens=False
    )
    return {
        word: table[ids].mean(axis=0) for word, ids in zip(words, pieces["input_ids"], strict=True) if ids
    }


def _is_file(source: str) -> bool:
    return Path(source).is_file() or source.endswith(_FILE_SUFFIXES)


def check_embeddings(config: TrainConfig) -> None:
    """What can be told without reading them all, since a teacher may work for an hour before they are wanted."""
    if not (source := config.embeddings):
        return
    if config.unit == "character":
        raise InputError("--embeddings gives word vectors, but this model reads characters.")
    if not _is_file(source):
        _from_model(source, ["a"])
    elif not os.access(source, os.R_OK):
        raise InputError(f"Cannot read word vectors from {source}: there is no such file, or no permission.")


def overlay_pretrained(vectors: np.ndarray, source: str, tokenizer: Tokenizer, texts: Sequence[Item]) -> int:
    """Replace the vectors of the words that `source` has, and count them. Wider vectors are reduced by PCA."""
    words = sorted({word for text in texts for word in tokenizer.words_of(as_text(text))})
    rows = dict(zip(words, tokenizer.rows_of(tokenizer.encode_texts(words).values).tolist(), strict=True))
    words = [word for word in words if rows[word] >= tokenizer.shared_rows]
    found = _from_file(Path(source), words) if _is_file(source) else _from_model(source, words or ["a"])
    found = {word: vector for word, vector in found.items() if word in rows and np.isfinite(vector).all()}
    if len(found) < 2:
        raise InputError(f"{source} has no vectors for the words of the training texts.")
    table = reduced(np.stack(list(found.values())), vectors.shape[1])
    vectors[[rows[word] for word in found], : table.shape[1]] = table
    return len({rows[word] for word in found})
