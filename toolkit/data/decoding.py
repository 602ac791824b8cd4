"""From a file or standard input to lines of text, handed over as they arrive."""

import codecs
import gzip
import io
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import cast

from toolkit.runtime.errors import InputError

STANDARD_INPUT = "-"
UNDECODABLE = "holds bytes that are not text in the file's encoding"

_BLOCK_BYTES = 1 << 17
_UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
_CODE_PAGES = ("cp1252", "cp1250", "cp1251", "cp1253", "cp1255", "cp1256", "cp932", "cp949", "gb18030")
_LEAST_CONFIDENCE = 0.08  # below this, a guess of Windows-1250 comes from too few Western words
_UTF8_ACCENT_OR_QUOTE = re.compile(rb"\xc3[\xa0-\xbf]|\xe2\x80[\x80-\xbf]")


@contextmanager
def open_bytes(source: str | Path) -> Iterator[io.BufferedReader]:
    with ExitStack() as stack:
        is_piped = str(source) == STANDARD_INPUT
        raw = sys.stdin.buffer if is_piped else stack.enter_context(Path(source).open("rb"))
        stream = cast(io.BufferedReader, io.BufferedReader(raw) if isinstance(raw, io.BytesIO) else raw)
        if stream.peek(2).startswith(b"\x1f\x8b"):
            stream = cast(io.BufferedReader, stack.enter_context(gzip.GzipFile(fileobj=stream)))
        yield stream


def _encoding_of(sample: bytes) -> str:
    """Unicode or Windows-1252. Other code pages are candidates only so that they can be refused."""
    if not find_spec("chardet"):  # without the tools extra, text is UTF-8
        return "utf-8-sig"
    import chardet

    if b"\0" not in sample:  # lines of ASCII would outvote a few in another script
        sample = b"".join(line for line in sample.splitlines(keepends=True) if not line.isascii())
    found = chardet.detect(
        sample,
        max_bytes=len(sample),
        include_encodings=_UNICODE + _CODE_PAGES,
        no_match_encoding=None,
        compat_names=False,
    )
    guess = found["encoding"]
    if guess in _UNICODE:
        return str(guess)
    reads_alike = guess and sample.decode(guess, "replace") == sample.decode("cp1252", "replace")
    if not reads_alike and not (guess == "cp1250" and found["confidence"] < _LEAST_CONFIDENCE):
        raise InputError("it is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")
    if _UTF8_ACCENT_OR_QUOTE.search(sample):
        raise InputError("it mixes UTF-8 with another encoding. Save all of it as UTF-8.")
    return "cp1252"


def text_blocks(stream: io.BufferedReader) -> Iterator[str]:
    """Decoded text with every line end as \\n. Bytes that cannot be decoded become lone surrogates."""
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    decoder = None
    while block := stream.read1(_BLOCK_BYTES):
        # ASCII says nothing about the encoding, so the first block that is not ASCII settles it.
        if decoder is None and (not block.isascii() or block.count(0) > len(block) / 4):
            block += b"" if block.endswith(b"\n") else stream.readline(_BLOCK_BYTES)
            decoder = codecs.getincrementaldecoder(_encoding_of(block))("surrogateescape")
        yield newlines.decode(decoder.decode(block) if decoder else block.decode())
    yield newlines.decode(decoder.decode(b"", final=True) if decoder else "", final=True)


def line_blocks(stream: io.BufferedReader) -> Iterator[list[str]]:
    """The whole lines that each read brings, without their line ends. No block is empty."""
    unfinished: list[str] = []
    for text in text_blocks(stream):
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
