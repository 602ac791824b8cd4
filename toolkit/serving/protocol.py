"""The JSON that each route takes and gives."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from toolkit.runtime import InputError, Prediction

TopK = Annotated[int, Meta(ge=1)] | None


class Parameters(Struct):
    top_k: TopK = None
    function_to_apply: Literal["softmax", "sigmoid", "none"] | None = None


class HuggingFaceRequest(Struct):
    """Hugging Face's text-classification task. Its clients send other fields too, which mean nothing here."""

    inputs: str | list[str]
    parameters: Parameters | None = None

    def checked_texts(self, multi_label: bool) -> list[str]:
        own = "sigmoid" if multi_label else "softmax"
        if self.parameters and self.parameters.function_to_apply not in (None, own):
            raise InputError(
                f"This model gives calibrated probabilities, so function_to_apply can only be {own}."
            )
        return [self.inputs] if isinstance(self.inputs, str) else self.inputs

    def reply(self, predictions: list[Prediction]) -> Any:
        top_k = self.parameters and self.parameters.top_k
        return [
            [{"label": label, "score": score} for label, score in found.top(top_k or len(found.classes))]
            for found in predictions
        ]


class PredictRequest(Struct):
    text: str | None = None
    texts: list[str] | None = None
    top_k: TopK = None

    def checked_texts(self, multi_label: bool) -> list[str]:
        if (self.text is None) == (self.texts is None):
            raise InputError('Give either "text", a string, or "texts", a list of strings.')
        return self.texts or [] if self.text is None else [self.text]

    def reply(self, predictions: list[Prediction]) -> Any:
        records = [found.to_dict(self.top_k) for found in predictions]
        return records if self.text is None else records[0]
