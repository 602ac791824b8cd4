"""How a model folds characters and hashes tokens. It is data, so that every format runs on the same code."""

from typing import Annotated, Final, Literal

from msgspec import Meta, Struct

KEY_BITS = 53  # the most that every JSON parser reads exactly
CHECK_BITS: Final = 32  # the top bits of a key, which a table stores to tell a hit from a miss

Unit = Literal["word", "character", "sentence"]
Size = Annotated[int, Meta(ge=1, le=2**16)]
Slots = Annotated[int, Meta(ge=0, le=1000)]
Key = Annotated[int, Meta(ge=0, lt=2**KEY_BITS)]
Link = tuple[Key, Key]
NotAscii = Annotated[int, Meta(ge=128, le=0x10FFFF)]


class Scheme(Struct, frozen=True, kw_only=True):
    """docs/bundle-format.md gives the formulas."""

    key_bits: Annotated[int, Meta(ge=8, le=KEY_BITS)]
    base: Key
    shift: Annotated[int, Meta(ge=1, le=KEY_BITS)]
    links: tuple[Link, Link]  # the multiplier and addend that make a pair, and those of a longer n-gram
    dropped: tuple[NotAscii, ...] = ()  # code points, after case folding
    replaced: dict[NotAscii, Annotated[int, Meta(ge=ord("a"), le=ord("z"))]] = {}

    def __post_init__(self) -> None:
        if self.base % 2 == 0:
            raise ValueError("the hash's base is even")


_DOT_ABOVE, _DOTLESS_I, _TATWEEL = 0x307, 0x131, 0x640  # case folding leaves the dot of İ behind
_INVISIBLE = (
    *(0xAD, 0x34F, 0x61C, 0x180E, 0xFEFF),  # soft hyphen, joiner, marks of direction and of byte order
    *range(0x200B, 0x2010),  # zero-width spaces and joiners
    *range(0x202A, 0x202F),  # embeddings and overrides of direction
    *range(0x2060, 0x206A),  # word joiner, isolates of direction
    *range(0xFE00, 0xFE10),  # variation selectors
)
_LINK = (0x1BF58476D1CE4B, 1)

SCHEME = Scheme(
    key_bits=KEY_BITS,
    base=0x13C6EF372FE94F,
    shift=27,
    links=(_LINK, _LINK),
    dropped=(_DOT_ABOVE, _TATWEEL, *_INVISIBLE),
    replaced={_DOTLESS_I: ord("i")},
)
