"""Format 2 as format 3. It differs only in data: short keys, no check bits, and fewer characters folded."""

import msgspec

from toolkit.runtime.core.scheme import Scheme

TOKENIZER_FILE = "tokenizer.json"

FORMAT_2_SCHEME = Scheme(key_bits=21, base=1_296_107, shift=11, links=((1, 0), (1_000_003, 1)))


def upgraded(files: dict[str, bytes], version: int) -> dict[str, bytes]:
    """The files of a run, bundle or reference of this version. The fields that its index lacks have defaults."""
    if version > 2 or TOKENIZER_FILE not in files:
        return files
    tokenizer = msgspec.json.decode(files[TOKENIZER_FILE], type=dict) | {"scheme": FORMAT_2_SCHEME}
    return files | {TOKENIZER_FILE: msgspec.json.encode(tokenizer)}
