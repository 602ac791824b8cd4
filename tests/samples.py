"""Generated data and the kinds of model that the tests share."""

import random
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

from hypothesis import strategies as st

from toolkit.data import Dataset, generate_sample
from toolkit.runtime import Question
from toolkit.runtime.progress import Progress

ROOT = Path(__file__).parent.parent
STORED = ROOT / "tests" / "stored" / "format-2"
R = 8
_LIMITS = {"R": R, "K": 6, "N": 4}
KINDS = {
    "guided": _LIMITS,
    "paper": _LIMITS | {"head": "paper", "layers": 2},
    "bijump": _LIMITS | {"reader": "bijump"},
    "lstm": {"reader": "lstm"},
    "sentences": {"unit": "sentence"},
    "characters": _LIMITS | {"unit": "character", "reader": "jump"},
    "decision": {"preset": "sst2", "strategy": "decision"},
    "several": _LIMITS,
    "cloze": {"preset": "cbt-ne", "rollouts": 2, "slots": 7},
}
WORDS = " ".join(generate_sample(40, seed=9).texts).replace(".", "").replace(",", "").split()
WORDS = [word for word in WORDS if word.isalpha()]
_PIECES = [
    " ",
    "\n",
    "\0",
    "a",
    "Word",
    "Mostly Plain text " * 30,
    "!?",
    "ß",
    "é",
    "e\u0301",
    "日本",
    "ไทย",
    "😀",
    "\u200b",
    "\ud800",
    "x" * 270,
    "слово" * 3,
]
ANY_TEXT = st.one_of(st.text(max_size=60), st.lists(st.sampled_from(_PIECES), max_size=120).map("".join))


class Notes(Progress):
    def __init__(self, interrupt_at=None):
        self.lines, self.interrupt_at = [], interrupt_at

    def note(self, line):
        if self.interrupt_at and self.interrupt_at in line:
            raise KeyboardInterrupt
        self.lines.append(line)

    def __contains__(self, part):
        return any(part in line for line in self.lines)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.sources, self.text = set(), [], ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def text_of(length, seed=0):
    """A text of exactly this many word tokens."""
    return " ".join(random.Random(seed).choices(WORDS, k=length))


def questions(count, seed=0):
    rng, names, made = random.Random(seed), ["Ann", "Bob", "Cy", "Di", "Ed", "Mary Jo"], []
    for index in range(count):
        candidates = rng.sample(names, rng.randint(2, 5))
        answer = rng.choice(candidates)
        passage = [
            f"{answer} said {text_of(rng.randint(1, 6), rng.random())} ." for _ in range(rng.randint(1, 9))
        ]
        made.append(Question(tuple(passage), f"on day {index} XXXXX spoke", tuple(candidates), answer))
    return made


def stems(count, endings):
    """Texts whose label is the stem of one word, which has so many endings that most are rare."""
    rng = random.Random(count)
    labels = rng.choices(["refund", "deliver", "install"], k=count)
    words = [label + "".join(rng.choices(endings, k=3)) for label in labels]
    return Dataset([f"the {word} {text_of(2, rng.random())}" for word in words], labels)


def tagged(count, seed=0):
    """Tickets with two labels, one or none."""
    rng, sample = random.Random(seed), generate_sample(2 * count, seed)
    pairs = list(zip(sample.texts, sample.labels, strict=True))
    rows = [pairs[2 * row : 2 * row + rng.choice([0, 1, 1, 1, 2])] for row in range(count)]
    texts = [
        " ".join(text for text, _ in row) or f"thank you, and best wishes from room {at}"
        for at, row in enumerate(rows)
    ]
    return Dataset(texts, [sorted({label for _, label in row}) for row in rows])


def examples_for(kind):
    if kind == "several":
        return tagged(300)
    return questions(150) if kind == "cloze" else generate_sample(300, seed=0)


def python(*arguments, **options):
    """Run a new interpreter."""
    return subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, **options)


def without(*modules):
    """Code that makes these modules impossible to import, as if they were not installed."""
    return (
        "import sys\n"
        "class Absent:\n"
        "    def find_spec(self, name, path, target=None):\n"
        f"        if name.partition('.')[0] in {modules!r}:\n"
        "            raise ModuleNotFoundError(name, name=name)\n"
        "sys.meta_path.insert(0, Absent())\n"
    )
