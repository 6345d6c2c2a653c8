"""Strict settings: a misspelt key or a wrong value is an error that names it."""

from collections.abc import Iterable, Iterator, Mapping
from difflib import get_close_matches
from typing import Any, Literal, TypeVar, get_args

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveInt,
    ValidationError,
    model_validator,
)

from lavis_hybridprompt.errors import InputError, did_you_mean

Precision = Literal["auto", "float32", "bfloat16"]
AnySettings = TypeVar("AnySettings", bound="Settings")


class _UnknownKeyError(ValueError):
    def __init__(self, key: str, known: Iterable[str]) -> None:
        self.key, self.known = key, list(known)

    def explain(self, elsewhere: Iterable[str]) -> str:
        """A key of another section counts too, since `run.tune` is as easily typed as `model.tnue`."""
        full_names = {name.rpartition(".")[2]: name for name in reversed(list(elsewhere))}
        full_names |= {name: name for name in self.known}
        close = get_close_matches(self.key.lower(), full_names, n=1)
        hint = f"did you mean '{full_names[close[0]]}'?" if close else did_you_mean(self.key, self.known)
        return f"unknown key '{self.key}'; {hint}"


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, protected_namespaces=(), allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, values: object) -> object:
        if not isinstance(values, Mapping | cls):
            raise ValueError(f"expected keys such as '{next(iter(cls.model_fields))}', not {values!r:.60}")
        for key, value in values.items() if isinstance(values, Mapping) else ():
            if key not in cls.model_fields:
                raise _UnknownKeyError(str(key), cls.model_fields)
            # YAML reads `yes` and `off` as booleans, which pydantic would take for 1 and 0.
            if isinstance(value, bool) and bool not in cls._types_of(key):
                raise ValueError(f"{key} is not a switch, so it cannot be true, false, yes, no, on or off")
        return values

    @classmethod
    def _types_of(cls, key: str) -> tuple[Any, ...]:
        annotation = cls.model_fields[key].annotation
        return annotation, *get_args(annotation)

    @classmethod
    def dotted_keys(cls, prefix: str = "") -> Iterator[str]:
        """Every key at any depth, the shallower first."""
        yield from (prefix + key for key in cls.model_fields)
        for key in cls.model_fields:
            for kind in cls._types_of(key):
                if hasattr(kind, "dotted_keys"):
                    yield from kind.dotted_keys(f"{prefix}{key}.")

    @classmethod
    def parse(
        cls: type[AnySettings], values: Any, section: str, elsewhere: Iterable[str] = ()
    ) -> AnySettings:
        """`elsewhere` are further dotted keys that an unknown one may have meant."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            problem = error.errors()[0]
            key = ".".join(str(part) for part in (section, *problem["loc"]) if part != "")
            cause = problem["msg"].removeprefix("Value error, ")
            if isinstance(unknown := problem.get("ctx", {}).get("error"), _UnknownKeyError):
                cause = unknown.explain(elsewhere)
            elif problem["type"] not in ("value_error", "missing"):
                cause += f", not {problem['input']!r:.60}"
            raise InputError(f"{key}: {cause}" if key else cause) from None

    def changed(self: AnySettings, **changes: object) -> AnySettings:
        return self.model_copy(update=changes)


_PLAIN_BERT = "bert-base-uncased"


class ModelSettings(Settings):
    arch: str
    model_type: str = "base"
    backbone: str = "blip"
    weights: str = "Salesforce/blip-vqa-base"
    """A hub name, or a local folder or file."""
    precision: Precision = "auto"
    tune: Literal["adapters", "all", "prompts"] = "adapters"
    """What trains beside prompts and heads: low-rank adapters, every text weight, or nothing."""
    adapter_rank: PositiveInt = 8
    train_vision: bool = False
    """Train the ViT too. Its features can then not be cached."""
    dropout: float = Field(default=0.0, ge=0, lt=1)
    activation_checkpointing: bool = False
    image_size: int | None = Field(default=None, ge=32, le=1024)
    """The ViT's input size; by default its checkpoint's."""
    max_question_tokens: int = Field(default=64, ge=4, le=192)
    detector: str = "facebook/detr-resnet-50"
    max_regions: PositiveInt = 50
    region_width: PositiveInt = 2048
    """The width of region features, for plain BERT weights, which do not fix it."""

    @model_validator(mode="before")
    @classmethod
    def _weights_follow_backbone(cls, values: object) -> object:
        if isinstance(values, dict) and "weights" not in values:
            if values.get("backbone") == "albef":
                raise ValueError(
                    "the albef backbone needs weights: the path of ALBEF's pretraining checkpoint"
                )
            if values.get("backbone") == "regions":
                return {**values, "weights": _PLAIN_BERT}
        return values

    @model_validator(mode="after")
    def _check_vision(self) -> "ModelSettings":
        if self.backbone == "regions" and (self.train_vision or self.image_size):
            raise ValueError("train_vision and image_size need a ViT, and the regions backbone has none")
        if self.train_vision and self.tune != "all":
            raise ValueError("train_vision needs tune: all")
        return self

    @property
    def uses_decoder(self) -> bool:
        return False

    @property
    def takes_steps(self) -> bool:
        """Whether anything learns by gradient descent."""
        return True


class HybridPromptSettings(ModelSettings):
    arch: str = "hybrid_prompt"
    prior: Literal["decoder", "none"] = "decoder"
    """Add the score of the backbone's answer decoder, if it has one."""
    # One switch for each row of the paper's Table 4.
    answer_verification: bool = True
    soft_prompts: bool = True
    contrastive_samples: bool = True
    topic_classification: bool = True
    prompt_concatenation: bool = True
    soft_prompt_length: int = Field(default=4, ge=0, le=64)
    negative_templates: NonNegativeInt = 1
    """The paper's 4 give the same expected loss, since they are averaged, at twice the time."""
    training_topic: Literal["scheduled", "gold", "predicted"] = "scheduled"
    """Which topic fills the positive template in training; `scheduled` moves from gold to predicted."""
    template: bool = True
    """Off, the template and the paper's three heads are left out, and the decoder answers."""
    probe: bool = False
    """Correct the pretrained model's answers by a kernel classifier on its frozen states."""
    verified_answers: int = Field(default=0, ge=0, le=10)
    """How many of the best answers the pretrained model checks, when they are close."""

    @model_validator(mode="after")
    def _check_decoder(self) -> "HybridPromptSettings":
        if (self.asks_pretrained or not self.template) and not (
            self.backbone == "blip" and self.uses_decoder
        ):
            raise ValueError("probe, verified_answers and template: false need the blip backbone's decoder")
        if self.asks_pretrained and self.train_vision:
            raise ValueError("probe and verified_answers need frozen image features, so not train_vision")
        if not self.takes_steps and not self.probe:
            raise ValueError("with tune: prompts and template: false, nothing learns; set probe: true")
        return self

    @property
    def asks_pretrained(self) -> bool:
        return self.probe or self.verified_answers > 0

    @property
    def takes_steps(self) -> bool:
        return self.template or self.tune != "prompts"

    @property
    def uses_decoder(self) -> bool:
        return self.prior == "decoder"

    @property
    def classifies_topics(self) -> bool:
        return self.template and self.prompt_concatenation and self.topic_classification

    @property
    def soft_prompt_count(self) -> int:
        return self.soft_prompt_length if self.prompt_concatenation and self.soft_prompts else 0

    @property
    def negative_count(self) -> int:
        return self.negative_templates if self.contrastive_samples else 0


class TCFSettings(ModelSettings):
    arch: str = "tcf"
    backbone: str = "regions"
    weights: str = _PLAIN_BERT
    tune: Literal["adapters", "all", "prompts"] = "all"
    loss: Literal["softmax", "bce"] = "softmax"
    """The paper's cross-entropy, or Oscar's binary one."""
    max_tag_tokens: int = Field(default=64, ge=0, le=192)
    use_image: bool = True
    """Off, the model reads only the question: a baseline that measures language priors."""


class AdversarialSettings(Settings):
    epochs: NonNegativeInt = 0
    """A second stage, after the plain epochs."""
    steps: PositiveInt = 3
    step_size: float = Field(default=1e-3, gt=0)
    """The L2 norm of one step, over all of a question's tokens."""
    alpha: float = Field(default=12.0, ge=0)
    """The weight of the Jensen-Shannon divergence."""
