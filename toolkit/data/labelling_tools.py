"""The JSON that labelling tools export, as plain records. doccano's is plain already."""

from typing import Annotated, Any

import msgspec

from toolkit.data.columns import Wanted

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


def _choices(task: _Task) -> dict[str, list[str]]:
    """What was chosen for each question, by anyone. The answer to a single question is also the `label`."""
    chosen: dict[str, list[str]] = {}
    for annotation in task.annotations:
        for result in () if annotation.was_cancelled else annotation.result:
            if result.value.choices:
                chosen[result.from_name] = [
                    *dict.fromkeys(chosen.get(result.from_name, []) + result.value.choices)
                ]
    return chosen | ({"label": next(iter(chosen.values()))} if len(chosen) == 1 else {})


def flattened(objects: list[dict[str, Any]], wanted: Wanted) -> tuple[list[dict[str, Any]], dict[int, str]]:
    """The records, and by position, why some have no label to learn from."""
    records, unlabelled = list(objects), {}
    answers_count = "answer" not in (wanted.asked.label, wanted.remembered.label)
    for at, record in enumerate(objects):
        if "annotations" in record and (task := _task(record)):
            chosen = _choices(task)
            records[at] = ({"id": record["id"]} if "id" in record else {}) | task.data | chosen
            if not chosen:
                unlabelled[at] = "skipped or not annotated"
        elif answers_count and isinstance(answer := record.get("answer"), str) and answer in _PRODIGY_ANSWERS:
            if isinstance(record.get("accept"), list):  # the options that were ticked
                records[at] = record | {"label": record["accept"]}
            if reason := _PRODIGY_ANSWERS[answer]:
                unlabelled[at] = reason
    return records, unlabelled
