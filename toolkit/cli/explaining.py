"""The `explain` command."""

import os
import sys
from collections import Counter, defaultdict
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from toolkit.cli import options as o
from toolkit.cli import terminal
from toolkit.cli.terminal import printable, say

if TYPE_CHECKING:
    from toolkit.runtime import Explanation, Question
    from toolkit.runtime.explanation import Contribution

_LISTED_WORDS = 10
_FAINT = 0.05  # of the strongest weight; a weaker token gets no colour
# Backgrounds among the terminal's 256, weakest first. Blue and orange differ for colour-blind readers too.
_TOWARDS, _AGAINST = (195, 153, 117, 75), (230, 223, 215, 208)


def _coloured(word: str, part: "Contribution", strongest: float) -> str:
    codes, strength = [] if part.known else ["4"], abs(part.weight) / (strongest or 1)
    if strength >= _FAINT:
        shades = _TOWARDS if part.weight > 0 else _AGAINST
        codes.append(f"38;5;16;48;5;{shades[min(int(strength * len(shades)), len(shades) - 1)]}")
    return f"\x1b[{';'.join(codes)}m{word}\x1b[0m" if codes else word


def _marked(found: "Explanation", colour: bool) -> str:
    """The text with `[1 ... 1]` around each window."""
    opening: dict[int, str] = defaultdict(str)
    closing: dict[int, str] = defaultdict(str)
    for number, (start, end) in enumerate(found.windows, 1):
        opening[start] += f"[{number} "
        closing[end - 1] = f" {number}]{closing[end - 1]}"
    parts, done, strongest = [], 0, max((abs(part.weight) for part in found.contributions), default=0)
    for token, part in enumerate(found.contributions):
        word = printable(found.text[max(part.start, done) : part.end])
        word = _coloured(word, part, strongest) if colour else word
        parts += [
            printable(found.text[done : part.start]),
            opening.get(token, ""),
            word,
            closing.get(token, ""),
        ]
        done = part.end
    return "".join(parts) + printable(found.text[done:])


def _describe_weights(found: "Explanation", colour: bool) -> None:
    totals: dict[str, float] = defaultdict(float)
    unknown: Counter[str] = Counter()
    for part in found.contributions:
        totals[word := found.text[part.start : part.end].lower()] += part.weight
        unknown[word] += not part.known
    for title, shade, sign in (("Towards", "blue", 1), ("Against", "orange", -1)):
        ranked = sorted(totals, key=lambda word: -sign * totals[word])[:_LISTED_WORDS]
        listed = ", ".join(f"{word!r} {totals[word]:+.2f}" for word in ranked if sign * totals[word] >= 0.005)
        say(f"{title} {found.towards}{f' ({shade})' * colour}: {listed or 'nothing'}")
    if words := list(+unknown):
        more = f", and {len(words) - _LISTED_WORDS:,} more" * (len(words) > _LISTED_WORDS)
        say(f"Unknown words{' (underlined)' * colour}: {', '.join(map(repr, words[:_LISTED_WORDS]))}{more}")
    if found.bias is None:
        say(f"Each weight is how far the logit, {found.logit:+.2f}, falls when that word is left out.")
    else:
        say(f"The weights and a bias of {found.bias:+.2f} add up to the logit, {found.logit:+.2f}.")


def describe_explanation(found: "Explanation") -> None:
    answer, reader, colour = (
        found.prediction,
        found.reader,
        sys.stdout.isatty() and not os.environ.get("NO_COLOR"),
    )
    say(f"{answer.verdict()}, answered by the {answer.stage}.")
    say(" ".join(step.sentence() for step in found.route))
    say(f"\n{_marked(found, colour)}\n", checked=True)
    _describe_weights(found, colour)
    if reader:
        verb = "would read" if answer.stage == "gate" else "read"
        spans = ", ".join(f"{start}-{end - 1}" for start, end in found.windows) or "none"
        say(
            f"The reader {verb} tokens {spans} of {reader.tokens_total}; alone, it gives: {reader.verdict()}."
        )


def _question_in(file: str, number: int) -> "Question":
    from toolkit.data import read_questions

    questions = read_questions(file)
    if number > len(questions):
        raise typer.BadParameter(f"{file} has {len(questions):,} questions", param_hint="--question")
    return questions[number - 1]


def explain(
    bundle: o.BundlePath,
    text: Annotated[str, Argument(metavar="TEXT", help="For a cloze model, a file of questions.")],
    label: Annotated[str | None, Option(help="The label to explain. The default is the likeliest.")] = None,
    question: Annotated[int, Option(min=1, help="For a cloze model, the question's number in the file.")] = 1,
    R: o.Window = None,
    N: o.Shuttles = None,
    backend: o.Backend = None,
    threads: o.Threads = 1,
    as_json: o.AsJson = False,
) -> None:
    """Show which words pushed a text towards its label or against it, and why that stage answered."""
    from toolkit.runtime import Classifier

    with Classifier.load(bundle, backend, threads, R=R, N=N) as classifier:
        asked = _question_in(text, question) if classifier.bundle.manifest.task == "cloze" else None
        found = classifier.explain(asked or text, label)
    if as_json:
        terminal.write_json(found.to_dict() | {"backend": classifier.backend.name})
        return
    if asked:
        say(
            f"Query: {asked.query}\nCandidates: {' | '.join(asked.candidates)}\nAnswer: {asked.answer or 'not given'}\n"
        )
    describe_explanation(found)
    say(f"(backend {classifier.backend.name})")
