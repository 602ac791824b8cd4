"""Text to tokens, tokens to the gate's scores, and scores to a decision."""

from toolkit.runtime.core.kernel import COMPILED

__all__ = ["COMPILED", "NOT_COMPILED"]

NOT_COMPILED = (
    "shuttle-toolkit was installed without its compiled core, so it gives the same answers, but far "
    "more slowly. Install a C compiler and Python's headers (Debian, Ubuntu and JetPack: sudo apt install "
    "gcc python3-dev). Then, in the checkout, run: pip install --force-reinstall --no-deps --no-cache-dir ."
)
