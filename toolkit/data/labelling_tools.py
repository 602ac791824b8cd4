"""The JSON that labelling tools export, as plain records. doccano's is plain already."""

from itertools import chain
from typing import Annotated, Any

import msgspec

from toolkit.data.columns import Wanted
from toolkit.data.labels import Disputed

_PRODIGY_ANSWERS = {"accept": None, "reject": "rejected", "ignore": "skipped"}


class _Value(msgspec.Struct):
    choices: list[str] = []


class _Result(msgspec.Struct):
    from_name: str = "label"
    value: _Value = msgspec.field(default_factory=_Value)


class _Annotation(msgspec.Struct):
    result: list[_Result]
    was_cancelled: bool = False


class _Task(msgspec.Struct):
    """Label Studio's full export. Its `predictions` are a model's, and are not read."""

    data: Annotated[dict[str, Any], msgspec.Meta(min_length=1)]
    annotations: list[_Annotation]


def _task(record: dict[str, Any]) -> _Task | None:
    try:
        return msgspec.convert(record, _Task) if "annotations" in record else None
    except msgspec.ValidationError:
        return None


def is_label_studio(record: dict[str, Any]) -> bool:
    return _task(record) is not None


def _choices(task: _Task) -> tuple[dict[str, list[str]], set[str]]:
    """What was chosen for each question, and those on which people disagree. A single one is also the `label`."""
    answers: dict[str, list[list[str]]] = {}
    for annotation in task.annotations:
        for result in () if annotation.was_cancelled else annotation.result:
            if result.value.choices:
                answers.setdefault(result.from_name, []).append(result.value.choices)
    answers |= {"label": next(iter(answers.values()))} if len(answers) == 1 else {}
    disputed = {name for name, own in answers.items() if len(set(map(frozenset, own))) > 1}
    return {name: [*dict.fromkeys(chain(*own))] for name, own in answers.items()}, disputed


def flattened(objects: list[dict[str, Any]], wanted: Wanted) -> tuple[list[dict[str, Any]], dict[int, str]]:
    """The records, and by position, why some have no label to learn from."""
    records, unlabelled = list(objects), {}
    answers_count = "answer" not in (*wanted.asked.labels, *wanted.remembered.labels)
    for at, record in enumerate(objects):
        if "annotations" in record and (task := _task(record)):
            found, disputed = _choices(task)
            chosen = {name: Disputed(own) if name in disputed else own for name, own in found.items()}
            records[at] = ({"id": record["id"]} if "id" in record else {}) | task.data | chosen
            if not chosen:
                unlabelled[at] = "skipped or not annotated"
        elif answers_count and isinstance(answer := record.get("answer"), str) and answer in _PRODIGY_ANSWERS:
            if isinstance(record.get("accept"), list):  # the options that were ticked
                records[at] = record | {"label": record["accept"]}
            if reason := _PRODIGY_ANSWERS[answer]:
                unlabelled[at] = reason
    return records, unlabelled
