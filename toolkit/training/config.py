"""Training options, and the presets that reproduce the papers' set-ups."""

from typing import Annotated, Any, Literal, get_args, get_origin, get_type_hints

import msgspec
from msgspec import Meta

from toolkit.runtime.bundle.manifest import HeadKind, Shuttles, Task, Window
from toolkit.runtime.core.scheme import Size, Slots, Unit
from toolkit.runtime.errors import InputError

Share = Annotated[float, Meta(ge=0, lt=1)]
Whole = Annotated[int, Meta(ge=0)]
Positive = Annotated[int, Meta(ge=1)]


class TrainConfig(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Whatever is None is chosen from the data."""

    task: Task = "classify"
    reader: Literal["shuttle", "jump", "bijump", "lstm", "none"] = "shuttle"
    head: HeadKind | None = None  # guided for `shuttle` with an n-gram gate, else the paper's
    gate: Literal["ngram", "mlp", "none"] = "ngram"
    strategy: Literal["threshold", "decision"] = "threshold"
    unit: Unit | None = None
    ngrams: Annotated[int, Meta(ge=1, le=8)] | None = None
    min_texts: Positive = 2  # distinct texts that must hold a word or n-gram for it to get a weight
    R: Window | None = None
    K: Annotated[int, Meta(ge=1, le=1000)] | None = None
    N: Shuttles | None = None

    layers: Annotated[int, Meta(ge=1, le=2)] = 1
    hidden: Size | None = None
    embedding: Size = 128
    vocabulary: Positive = 20_000
    slots: Slots = 0  # embeddings that stand for the entities among a cloze question's candidates
    embeddings: str | None = None  # a word2vec or GloVe file, or a Hugging Face model
    warm_start: str | None = (
        None  # a run with the same labels and sizes, whose reader gives the first weights
    )

    epochs: Positive | None = None
    full_read_first: bool = False  # train for as many epochs on whole texts before learning to move
    memory: Whole = 0  # tokens that the cell starts out able to remember, by chrono initialisation
    batch_size: Positive | None = None
    learning_rate: Annotated[float, Meta(gt=0)] = 3e-3
    warm_up: Share = 0.0  # of the steps, over which the rate first rises
    anneal: bool = True  # lower the rate to zero over the epochs
    dropout: Share = 0.3
    embedding_dropout: Share = 0.4
    word_dropout: Share = 0.05
    adversarial: Annotated[float, Meta(ge=0)] = 1.0  # the strength of adversarial training on word vectors
    first_move: Whole = 0  # if not 0, the paper's head starts out favouring moves near this one
    policy_trains_cell: bool = True  # and not only the paper's head
    rollouts: Annotated[int, Meta(ge=1, le=256)] = 1
    entropy_bonus: Annotated[float, Meta(ge=0)] = 0.0
    every_window: bool = True  # train the answer after each window, not only the last
    token_cost: Annotated[float, Meta(ge=0)] = 0.06  # the penalty, in accuracy, for reading a whole text
    class_weights: Literal["balanced", "none"] | dict[str, Annotated[float, Meta(gt=0)]] | None = None

    cross_validate: bool | None = None  # in place of holding rows out for good

    teacher: str | None = None
    unlabelled: str | None = None

    seed: Annotated[int, Meta(ge=0, lt=2**32)] = 0
    device: str | None = None


# A teacher's answers on made-up texts leave little to overfit.
_TAUGHT = {
    "learning_rate": 1e-2,
    "warm_up": 0.1,
    "dropout": 0.0,
    "embedding_dropout": 0.1,
    "adversarial": 0.0,
}

_FU_AND_MA = {"head": "paper", "warm_up": 0.1, "full_read_first": True, "policy_trains_cell": False}
_WORDS = {"unit": "word", "embedding": 300}
_LARGE = {"layers": 2, "hidden": 256, "learning_rate": 2e-3}
_UNREGULARISED = {"dropout": 0.0, "embedding_dropout": 0.0, "word_dropout": 0.0, "adversarial": 0.0}

PRESETS: dict[str, dict[str, Any]] = {
    "imdb": _FU_AND_MA | _WORDS | {"R": 20, "K": 40, "N": 5, "hidden": 128, "first_move": 20},
    "rotten-tomatoes": _FU_AND_MA | _WORDS | _LARGE | {"R": 8, "K": 10, "N": 3, "first_move": 1},
    "ag": _FU_AND_MA
    | _UNREGULARISED
    | {"R": 30, "K": 40, "N": 5, "hidden": 64, "unit": "character", "embedding": 16, "vocabulary": 70}
    | {"epochs": 12, "batch_size": 64, "learning_rate": 0.02, "memory": 100, "first_move": 1},
    "cbt-ne": _FU_AND_MA
    | _LARGE
    | _UNREGULARISED
    | {"R": 1, "K": 5, "N": 5, "task": "cloze", "gate": "none", "unit": "sentence", "embedding": 300}
    | {"slots": 16, "vocabulary": 5000, "batch_size": 16, "memory": 500, "first_move": 3}
    | {"full_read_first": False},  # the slots' first weights are its warm start
    "sst2": _WORDS | {"gate": "mlp", "reader": "lstm", "hidden": 256, "warm_up": 0.1},
}


def _explained(error: msgspec.ValidationError, given: dict[str, Any]) -> str:
    fault, _, name = str(error).removesuffix("`").partition(" - at `$.")
    hint = get_type_hints(TrainConfig).get(name)
    kinds = [kind for kind in (hint, *get_args(hint)) if get_origin(kind) is Literal]
    if choices := [choice for kind in kinds for choice in get_args(kind)]:
        weights = ", or give a weight above 0 for each label" * (name == "class_weights")
        return f"Unknown {name} {given.get(name)!r}. Choose from {', '.join(choices)}{weights}."
    return f"Bad training option{f' {name}' * bool(name)}: {fault}."


def make_config(preset: str | None = None, **options: Any) -> TrainConfig:
    """The defaults, then the preset, then each option that is not None."""
    if preset is not None and preset not in PRESETS:
        raise InputError(f"Unknown preset {preset!r}. Choose from {', '.join(PRESETS)}.")
    given = {name: value for name, value in options.items() if value is not None}
    for name in given.keys() & {"embeddings", "warm_start", "teacher", "unlabelled"}:
        given[name] = str(given[name])
    try:
        plain = msgspec.to_builtins(
            given, enc_hook=lambda value: value.tolist()
        )  # NumPy's numbers and strings
        chosen = PRESETS[preset] if preset else _TAUGHT if "teacher" in given else {}
        config = msgspec.convert(chosen | plain, TrainConfig)
    except (AttributeError, TypeError):
        raise InputError(f"Bad training option: one of {given!r:.300} is not a plain value.") from None
    except msgspec.ValidationError as error:
        raise InputError(_explained(error, given)) from None
    guidable = config.gate == "ngram" and config.reader == "shuttle"
    conflicts = {
        "The guided head needs --reader shuttle and the n-gram gate.": config.head == "guided"
        and not guidable,
        "The decision network needs --gate mlp.": config.strategy == "decision" and config.gate != "mlp",
        "A cloze model takes no gate, teacher or class weights. Use --preset cbt-ne.": config.task == "cloze"
        and (config.gate != "none" or config.teacher or config.class_weights not in (None, "none")),
        "--reader none needs the n-gram gate.": config.reader == "none" and config.gate != "ngram",
        "--reader none takes no --embeddings or --warm-start, which are for the reader.": config.reader
        == "none"
        and (config.embeddings or config.warm_start),
        "Cross-validation needs the n-gram gate.": config.cross_validate and config.gate != "ngram",
        "--unlabelled needs a --teacher to label it.": config.unlabelled and not config.teacher,
    }
    for message, found in conflicts.items():
        if found:
            raise InputError(message)
    if config.embedding < config.slots + 2 or (config.hidden and config.hidden < 2 * config.slots + 2):
        config = msgspec.structs.replace(config, slots=0)  # slots with no room for their wiring do harm
    return msgspec.structs.replace(config, head=config.head or ("guided" if guidable else "paper"))
