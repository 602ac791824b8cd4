"""From a file or standard input to lines of text, handed over as they arrive."""

import codecs
import gzip
import io
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import cast

from toolkit.data.source import DataFile

UNDECODABLE = "holds bytes that are not text in the file's encoding"

_BLOCK_BYTES = 1 << 17


@contextmanager
def open_bytes(file: DataFile) -> Iterator[io.BufferedReader]:
    with ExitStack() as stack:
        raw = sys.stdin.buffer if file.is_piped else stack.enter_context(Path(file.path).open("rb"))
        stream = cast(io.BufferedReader, io.BufferedReader(raw) if isinstance(raw, io.BytesIO) else raw)
        if stream.peek(2).startswith(b"\x1f\x8b"):
            stream = cast(io.BufferedReader, stack.enter_context(gzip.GzipFile(fileobj=stream)))
        yield stream


def _encoding_of(sample: bytes) -> str:
    if not find_spec("chardet"):  # without the tools extra, text is UTF-8
        return "utf-8"
    import chardet

    era = chardet.EncodingEra.MODERN_WEB
    found = chardet.detect(
        sample, encoding_era=era, prefer_superset=True, max_bytes=len(sample), compat_names=False
    )
    return found["encoding"] or "utf-8"


def text_blocks(stream: io.BufferedReader, encoding: str | None, notes: list[str]) -> Iterator[str]:
    """Decoded text with every line end as \\n. Bytes that cannot be decoded become lone surrogates."""
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    decoder, mark = None, "\ufeff"
    while block := stream.read1(_BLOCK_BYTES):
        # ASCII says nothing about the encoding, so the first block that is not ASCII settles it.
        if decoder is None and (encoding or not block.isascii() or b"\0" in block):
            if not encoding:
                block += b"" if block.endswith(b"\n") else stream.readline(_BLOCK_BYTES)
                if not (encoding := _encoding_of(block)).startswith("utf"):
                    notes.append(f"Read as {encoding}. If that garbles the text, give --encoding.")
            decoder = codecs.getincrementaldecoder(encoding)("surrogateescape")
        yield newlines.decode((decoder.decode(block) if decoder else block.decode()).removeprefix(mark))
        mark = ""
    yield newlines.decode(decoder.decode(b"", final=True) if decoder else "", final=True)


def line_blocks(stream: io.BufferedReader, encoding: str | None, notes: list[str]) -> Iterator[list[str]]:
    """The whole lines that each read brings, without their line ends. No block is empty."""
    unfinished: list[str] = []
    for text in text_blocks(stream, encoding, notes):
        *lines, rest = text.split("\n")
        if lines:
            lines[0] = "".join([*unfinished, lines[0]])
            unfinished.clear()
            yield lines
        unfinished.append(rest)
    if last := "".join(unfinished):
        yield [last]


def is_decoded(text: str) -> bool:
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True
