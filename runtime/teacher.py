"""The teacher's tokenizer, which training and the runtime share."""

from toolkit.runtime.errors import BundleError, needs_extra

TEACHER_TOKENIZER_FILE = "teacher_tokenizer.json"


class TeacherTokenizer:
    """A Hugging Face `tokenizer.json` whose truncation is set to the model's longest input."""

    def __init__(self, definition: bytes) -> None:
        with needs_extra("teacher"):
            from tokenizers import Tokenizer

        try:
            self._tokenizer = Tokenizer.from_buffer(definition)
        except Exception as error:  # the library raises nothing narrower
            raise BundleError(f"The teacher's tokenizer cannot be read: {error}") from error

    def pieces(self, text: str) -> list[list[int]]:
        """The whole text, in as many inputs as it takes. Its logits are the mean of theirs, by length."""
        encoding = self._tokenizer.encode(text.encode(errors="replace").decode().strip())
        return [piece.ids or [0] for piece in (encoding, *encoding.overflowing)]
