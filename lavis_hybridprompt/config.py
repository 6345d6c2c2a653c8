"""The `model:` and `run:` sections of a recipe. A misspelt key or a wrong value is an error that names it.

Model folders and runs store these settings, so a field's meaning must never change.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, TypeVar, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveInt,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from lavis_hybridprompt.errors import InputError, did_you_mean

Precision = Literal["auto", "float32", "bfloat16", "int8"]
Metric = Literal["exact_match", "vqa_accuracy", "anls", "relaxed", "set_match"]
# LAVIS would resolve a relative path inside its own installation.
UserPath = Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())]
AnySettings = TypeVar("AnySettings", bound="Settings")

MOST_TILES = 4
_PLAIN_BERT = "bert-base-uncased"
_SMOLVLM = "HuggingFaceTB/SmolVLM-500M-Instruct"
OCR_WEIGHTS = {
    "ocr_detector": "PaddlePaddle/PP-OCRv6_small_det_onnx@28fe5895c24fd108c19eb3e8479f4ab385fbfc62",
    "ocr_recognizer": "PaddlePaddle/PP-OCRv6_small_rec_onnx@b8f84f0b80c529de40b4fbb3544b84fa7233a513",
}
"""They name their commits, so that a run which never reads text need not fetch them to pin them."""


class Settings(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", protected_namespaces=(), allow_inf_nan=False, defer_build=True
    )

    @field_validator("*", mode="before")
    @classmethod
    def _refuse_switch(cls, value: object, info: ValidationInfo) -> object:
        # YAML reads `yes` and `off` as booleans, which pydantic would take for 1 and 0.
        if isinstance(value, bool) and bool not in cls._types_of(str(info.field_name)):
            raise ValueError("it is not a switch, so it cannot be true, false, yes, no, on or off")
        return value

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
        """The error has a line for each fault. An unknown key may have meant one of `elsewhere`."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            others = list(elsewhere)
            faults = (cls._explain(problem, section, others) for problem in error.errors())
            raise InputError("\n".join(dict.fromkeys(faults))) from None

    @classmethod
    def _explain(cls, problem: Mapping[str, Any], section: str, elsewhere: Sequence[str]) -> str:
        place, cause = [str(part) for part in problem["loc"]], problem["msg"].removeprefix("Value error, ")
        if problem["type"] in ("extra_forbidden", "invalid_key"):
            key = place.pop()
            cause = f"unknown key '{key}'; {cls._hint(key, place, elsewhere)}"
        elif problem["type"] == "model_type":
            cause = f"expected keys, not {problem['input']!r:.60}"
        elif problem["type"] not in ("value_error", "missing"):
            cause += f", not {problem['input']!r:.60}"
        where = ".".join(filter(None, (section, *place)))
        return f"{where}: {cause}" if where else cause

    @classmethod
    def _hint(cls, key: str, place: Sequence[str], elsewhere: Sequence[str]) -> str:
        """A key of another section counts too, since `run.tune` is as easily typed as `model.tnue`."""
        paths = (name.split(".") for name in cls.dotted_keys())
        known = [path[-1] for path in paths if path[:-1] == list(place)]
        full_names = {name.rpartition(".")[2]: name for name in reversed(elsewhere)}
        full_names |= {name: name for name in known}
        close = get_close_matches(key.lower(), full_names, n=1)
        return f"did you mean '{full_names[close[0]]}'?" if close else did_you_mean(key, known)

    def changed(self: AnySettings, **changes: object) -> AnySettings:
        return self.model_copy(update=changes)


class ModelSettings(Settings):
    stops_early: ClassVar[bool] = False
    """The default of `run.early_stopping`."""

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


class PromptSettings(Settings):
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
    topic_cues: bool = True
    """Start the topic classifier from the topics' cues in the question."""
    training_topic: Literal["scheduled", "gold", "predicted"] = "scheduled"
    """Which topic fills the positive template in training; `scheduled` moves from gold to predicted."""


class HybridPromptSettings(PromptSettings, ModelSettings):
    arch: str = "hybrid_prompt"

    @property
    def uses_decoder(self) -> bool:
        return self.prior == "decoder"

    @property
    def classifies_topics(self) -> bool:
        return self.prompt_concatenation and self.topic_classification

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


class BlipSettings(ModelSettings):
    stops_early = True

    arch: str = "blip_vqa"
    backbone: Literal["blip"] = "blip"
    tune: Literal["adapters", "all"] = "all"
    dropout: float = Field(default=0.1, ge=0, lt=1)
    label_smoothing: float = Field(default=0.1, ge=0, lt=1)
    strip_punctuation: bool = True
    """As LAVIS's `blip_question` does, which turns 7:00 into 700."""
    inference: Literal["search", "rank"] = "search"
    """`rank` scores the listed answers by the smoothed loss, as LAVIS does."""

    @property
    def uses_decoder(self) -> bool:
        return True


class ReadingSettings(Settings):
    """How closely SmolVLM looks at an image."""

    tiles: int | None = Field(default=None, ge=1, le=MOST_TILES)
    """At most this many on an image's longer side. By default training chooses; untrained, 1."""
    ocr: bool | None = None
    """Add the text that OCR finds to the prompt. If unset, it is chosen with the tiles, or else off."""
    ocr_detector: str = OCR_WEIGHTS["ocr_detector"]
    ocr_recognizer: str = OCR_WEIGHTS["ocr_recognizer"]


class SmolVLMSettings(ReadingSettings, ModelSettings):
    stops_early = True

    arch: str = "smolvlm"
    backbone: Literal["smolvlm"] = "smolvlm"
    weights: str = _SMOLVLM
    tune: Literal["adapters"] = "adapters"
    ocr: bool | None = False
    """Alone, it is the published model, and so a baseline."""


class EnsembleSettings(ReadingSettings, ModelSettings):
    """The keys that it shares with the other models are BLIP's."""

    stops_early = True

    arch: str = "ensemble"
    experts: list[Literal["blip", "smolvlm", "probe", "verification", "hybrid_prompt"]] = Field(
        default=["blip", "smolvlm", "probe"], min_length=1
    )
    smolvlm_weights: str = _SMOLVLM
    verified_answers: int = Field(default=3, ge=1, le=10)
    """For the expert `verification`: how many of the best answers it checks, when they are close."""
    prompts: PromptSettings = Field(default_factory=PromptSettings)
    """For the expert `hybrid_prompt`."""

    @model_validator(mode="after")
    def _check_experts(self) -> "EnsembleSettings":
        if self.backbone != "blip" or self.train_vision:
            raise ValueError(
                "the ensemble runs on BLIP's frozen image features; "
                "for another backbone or train_vision, add model.arch=hybrid_prompt"
            )
        if self.tune == "prompts" and "blip" in self.experts:
            raise ValueError("the expert blip has no prompts to tune; add model.arch=hybrid_prompt")
        if self.experts == ["verification"]:
            raise ValueError("verification learns nothing; name another expert too")
        return self

    @property
    def uses_decoder(self) -> bool:
        return True

    def of_expert(self, name: str) -> ModelSettings:
        shared = self.model_dump(include=set(ModelSettings.model_fields) - {"arch"})
        if name == "blip":
            return BlipSettings(**shared, label_smoothing=0, strip_punctuation=False)
        if name == "hybrid_prompt":
            return HybridPromptSettings(**shared, **self.prompts.model_dump())
        common = {key: shared[key] for key in ("precision", "adapter_rank", "activation_checkpointing")}
        reading = self.model_dump(include=set(ReadingSettings.model_fields))
        return SmolVLMSettings(**common, **reading, weights=self.smolvlm_weights)


class LavisSettings(ModelSettings):
    """One of LAVIS's own models."""

    arch: str = "lavis"
    tune: Literal["all"] = "all"
    name: str
    """In LAVIS's registry, such as albef_vqa."""
    model_type: str = "vqav2"
    weights: str
    """A local checkpoint of that model."""
    options: dict[str, Any] = Field(default_factory=dict)
    """Laid over the `model:` section of its default config."""


ARCHS: dict[str, type[ModelSettings]] = {
    "ensemble": EnsembleSettings,
    "hybrid_prompt": HybridPromptSettings,
    "tcf": TCFSettings,
    "blip_vqa": BlipSettings,
    "smolvlm": SmolVLMSettings,
    "lavis": LavisSettings,
}
ZOO = {"base": "hybrid_prompt", "smolvlm": "smolvlm"}
"""The untrained models that users can name, each with its `arch`."""


def model_settings(
    values: Mapping[str, Any], section: str = "model", elsewhere: Iterable[str] = ()
) -> ModelSettings:
    arch, model_type = str(values.get("arch")), str(values.get("model_type", "base"))
    if arch not in ARCHS:
        raise InputError(f"{section}.arch: unknown '{arch}'; {did_you_mean(arch, ARCHS)}")
    if arch == "hybrid_prompt" and ZOO.get(model_type, arch) != arch:
        return model_settings({**values, "arch": ZOO[model_type], "model_type": "base"}, section, elsewhere)
    if arch in ("ensemble", "hybrid_prompt", "tcf", "smolvlm") and model_type != "base":
        hint = did_you_mean(model_type, ZOO if arch == "hybrid_prompt" else ["base"])
        raise InputError(f"{section}.model_type: unknown '{model_type}'; {hint}")
    owners = {key: name for name, kind in reversed(ARCHS.items()) for key in kind.model_fields}
    foreign = [key for key in values if key in owners and key not in ARCHS[arch].model_fields]
    faults = [f"{section}.{key} is a setting of model.arch={owners[key]}, not of {arch}" for key in foreign]
    try:
        own = {key: value for key, value in values.items() if key not in foreign}
        settings = ARCHS[arch].parse(own, section, elsewhere)
    except InputError as error:
        faults.append(str(error))
    if faults:
        raise InputError("\n".join(faults))
    return settings


class AdversarialSettings(Settings):
    epochs: NonNegativeInt = 0
    """A second stage, after the plain epochs."""
    steps: PositiveInt = 3
    step_size: float = Field(default=1e-3, gt=0)
    """The L2 norm of one step, over all of a question's tokens."""
    alpha: float = Field(default=12.0, ge=0)
    """The weight of the Jensen-Shannon divergence."""


class RunSettings(Settings):
    task: Literal["hybrid_vqa"] = "hybrid_vqa"
    runner: Literal["hybrid_runner"] = "hybrid_runner"
    lr_sched: Literal["hybrid_warmup_cosine"] = "hybrid_warmup_cosine"
    output_dir: UserPath = Field(default=Path("output"), validate_default=True)
    evaluate: bool = False
    device: str = "auto"
    seed: int = Field(default=42, ge=0, lt=2**32)

    metric: Metric | None = None
    """By default the VQA accuracy for rows with ten answers, and exact match for others."""

    max_epoch: PositiveInt | None = None
    """By default, chosen by early stopping or from the amount of data."""
    early_stopping: bool | None = None
    """With no length set, train until the held-out loss stops falling. The default is the model's."""
    train_on_held_out: bool = True
    """Rows that were held out of the training file are learnt too, once validation is done with them."""
    max_steps: PositiveInt | None = None
    """The plain stage's length in optimizer steps. With max_epoch too, the shorter one holds."""
    batch_size_train: PositiveInt = 16
    """For each process."""
    accum_grad_iters: PositiveInt = 1
    init_lr: float | None = Field(default=None, gt=0)
    """The peak rate of the backbone or its adapters; by default, one that suits `model.tune`."""
    head_lr: float = Field(default=1e-3, gt=0)
    min_lr: float = Field(default=0.0, ge=0)
    warmup_steps: NonNegativeInt | None = None
    """By default, a tenth of the steps."""
    weight_decay: float = Field(default=0.01, ge=0)
    max_grad_norm: float = Field(default=5.0, gt=0)
    adversarial: AdversarialSettings = Field(default_factory=AdversarialSettings)
    validate_every: PositiveInt = 1
    """In epochs. The last is always validated."""
    validation_questions: PositiveInt | None = 10_000
    """While training, a larger val is sampled down to this. The best model then answers all of it."""
    keep_snapshots: NonNegativeInt = 0
    """How many of the latest epochs to keep for averaging."""

    batch_size_eval: PositiveInt = 64
    num_workers: NonNegativeInt = 0
    """Threads that decode images; 0 is as many as torch has."""
    log_freq: PositiveInt = 10
    save_seconds: float = Field(default=300.0, ge=0)
    cache_gb: float | None = Field(default=None, ge=0)
    """By default, what the data needs and the disk can spare."""
    tensorboard: bool = False
    sharded_optimizer: bool = False
    timeout_minutes: float = Field(default=30.0, gt=0)
    """How long one process waits for the others."""

    def that_shape_results(self, world_size: int) -> dict[str, object]:
        """The settings that a resumed run must share with its start."""
        free = {"output_dir", "device", "batch_size_train", "accum_grad_iters", "batch_size_eval"}
        free |= {"num_workers", "log_freq", "save_seconds", "cache_gb", "tensorboard"}
        free |= {"sharded_optimizer", "timeout_minutes"}
        global_batch = self.batch_size_train * self.accum_grad_iters * world_size
        return {**self.model_dump(exclude=free), "global batch size": global_batch}
