"""Reading a recipe: YAML in LAVIS's layout, with `extends`, options, and no key left unchecked."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any, cast

import yaml
from omegaconf import DictConfig, ListConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from pydantic import Field

from lavis_hybridprompt.config import ARCHS, ModelSettings, RunSettings, Settings, model_settings
from lavis_hybridprompt.data.sample import sample_location
from lavis_hybridprompt.data.text_files import open_text
from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.shipped import or_shipped
from lavis_hybridprompt.store import migrations
from lavis_hybridprompt.store.model_folder import StoredModel
from lavis_hybridprompt.training.data_settings import Datasets, DataSettings
from lavis_hybridprompt.training.stock_recipes import Port, StockDefaults

DATASET = "coco_vqa"
STORED_DATA_KEYS = ("calibration_share", "closed_answers", "max_answers", "val_share")
"""The data settings that a run stores. The others show in its fingerprints."""
_BATCH_KEYS = {"run.batch_size_train", "run.accum_grad_iters"}
_LARGEST_RECIPE = 100_000
_MOST_VALUES = 10_000


class _Sections(Settings):
    model: dict[str, Any]
    datasets: Datasets = Field(default_factory=Datasets)
    run: RunSettings
    sample: str = ""
    """The folder of the built-in sample, for `${sample}` in paths."""


@dataclass(frozen=True)
class Recipe:
    name: str
    """That of its file, or else of its model."""
    model: ModelSettings
    datasets: Datasets
    data: DataSettings
    """The main data set's, with the keys that hold for the whole run."""
    run: RunSettings
    checkpoint: StoredModel | None
    """The model to start from or evaluate."""
    values: Mapping[str, Any]
    """What the user gave, without any default."""
    path: Path | None = None
    may_lack_tags: bool = False
    """It goes on from a model or run of an earlier format, which took region files without tags."""
    replaced: str = ""
    """A line on the keys of a stock LAVIS recipe that ours take the place of."""
    uses_cache_root: bool = False
    """Its paths may come from `StockDefaults`, and an installed LAVIS has its own."""

    @classmethod
    def read(
        cls,
        path: Path | None,
        options: Sequence[str] = (),
        *layers: Mapping[str, Any],
        stored: Mapping[str, Any] | None = None,
        stock: StockDefaults | None = None,
    ) -> "Recipe":
        """The file, then `layers` of plain values, then `key=value` options: later ones win.

        A layer that names data replaces the file's whole `datasets` section.
        """
        where = f"{path}: " if path else ""
        try:
            parts = [
                literal({"model": {}, "run": {}, "sample": sample_location()}),
                *(_read_yaml(or_shipped(path), ()) if path else ()),
            ]
            merged = OmegaConf.merge(*parts)
            if any("datasets" in layer for layer in layers):
                cast(DictConfig, merged).pop("datasets", None)
            merged = OmegaConf.merge(merged, *map(literal, layers), *map(_option, options))
            values = cast(dict[str, Any], OmegaConf.to_container(merged, resolve=True))
            port = Port.of(values, stock or StockDefaults())
            recipe = cls.of(port.values, path, stored, port.faults)
            return replace(recipe, replaced=port.summary, uses_cache_root=port.uses_cache_root)
        except (OmegaConfBaseException, TypeError) as error:
            raise InputError(f"{where}{str(error).splitlines()[0]}") from None
        except InputError as error:
            raise InputError(f"{where}{str(error).removeprefix(where)}") from None

    @classmethod
    def of(
        cls,
        values: Mapping[str, Any],
        path: Path | None = None,
        stored: Mapping[str, Any] | None = None,
        known_faults: Sequence[str] = (),
    ) -> "Recipe":
        """`stored` is the identity of a run to resume: its defaults hold, whatever today's are."""
        filled = _with_stored_defaults(values, stored) if stored else values
        faults = list(known_faults)
        try:
            default = "hybrid_prompt" if path else "ensemble"
            section = filled["model"] if isinstance(filled["model"], Mapping) else {}
            model, checkpoint = read_model_section(section, default)
        except InputError as error:
            faults.append(str(error))
        try:
            sections = _Sections.parse(filled, "", _all_keys())
        except InputError as error:
            faults.append(str(error))
        if faults:
            raise InputError("\n".join(faults))
        old = bool((stored and "old_model" in stored) or (checkpoint and checkpoint.old_settings))
        name = path.stem if path else model.arch
        datasets = sections.datasets
        return cls(name, model, datasets, datasets.main, sections.run, checkpoint, values, path, old)

    @property
    def given(self) -> list[str]:
        return _given(self.values)


def read_model_section(section: Mapping[str, Any], arch: str) -> tuple[ModelSettings, StoredModel | None]:
    """A checkpoint brings its own settings, which the section may add to. `arch` is the default."""
    values = {key: value for key, value in section.items() if key != "load_finetuned"}
    if values.pop("finetuned", None) or values.pop("pretrained", None):
        raise InputError(
            "model.finetuned and model.pretrained are not read. Name pretrained weights as model.weights, "
            "and a model that was trained here as model.checkpoint."
        )
    # LAVIS's Config wants a type in every recipe, and knows BLIP-VQA's weights as vqav2.
    if values.get("model_type") == ("vqav2" if values.get("arch") == "blip_vqa" else "base"):
        del values["model_type"]
    elif values.get("arch") == "blip_vqa" and values.get("model_type", "base") != "base":
        raise InputError("model.model_type: blip_vqa has only vqav2; name other weights as model.weights")
    if migrations.names_old_settings(values):
        raise InputError(
            "model.template, model.probe and model.verified_answers have become model.experts, such as "
            "[blip,probe,verification], with model.arch=ensemble. "
            "The paper's model is model.arch=hybrid_prompt."
        )
    folder = values.pop("checkpoint", None)
    stored = StoredModel.open(Path(str(folder)).expanduser()) if folder else None
    if (
        stored
        and values.get("arch") == "hybrid_prompt"
        and stored.settings["arch"] in ("ensemble", "smolvlm")
    ):
        del values["arch"]  # LAVIS knows these by that name too
        values.pop("model_type", None)
    values = {"arch": arch, **(stored.settings if stored else {}), **values}
    return model_settings(values, "model", ["model.checkpoint", *_Sections.dotted_keys()]), stored


def _sections(values: Mapping[str, Any]) -> dict[str, Mapping[str, Any]]:
    """As a run's identity names them."""
    datasets = values.get("datasets")
    named = datasets.values() if isinstance(datasets, Mapping) else ()
    data = {key: value for keys in named if isinstance(keys, Mapping) for key, value in keys.items()}
    sections = {"model": values.get("model"), "run": values.get("run"), "data": data}
    return {name: keys if isinstance(keys, Mapping) else {} for name, keys in sections.items()}


def _given(values: Mapping[str, Any]) -> list[str]:
    return [f"{name}.{key}" for name, keys in _sections(values).items() for key in keys]


def _with_stored_defaults(values: Mapping[str, Any], stored: Mapping[str, Any]) -> dict[str, Any]:
    """A setting that the run was given, and that is left out now, stays a difference."""
    given, now = set(stored.get("given", ())), _sections(values)
    defaults = {
        name: {key: value for key, value in stored[name].items() if f"{name}.{key}" not in given}
        for name in now
    }
    model = dict(now["model"])
    if "old_model" in stored and (
        migrations.names_old_settings(model) or model.get("arch") == "hybrid_prompt"
    ):
        model = migrations.settings({**stored["old_model"], **model}) | {
            key: model[key] for key in model.keys() & {"checkpoint"}
        }
    if model.get("arch", stored["model"]["arch"]) != stored["model"]["arch"]:
        defaults["model"] = {}
    batch = defaults["run"].pop("global batch size", None)
    if batch and _BATCH_KEYS.isdisjoint([*given, *_given(values)]):
        defaults["run"]["batch_size_train"] = max(1, batch // int(os.environ.get("WORLD_SIZE", 1)))
    data = {
        key: value
        for key, value in defaults["data"].items()
        if key in STORED_DATA_KEYS and key not in now["data"]
    }
    datasets = values.get("datasets", {})
    return {
        **values,
        "model": defaults["model"] | model,
        "run": defaults["run"] | dict(now["run"]),
        "datasets": {**datasets, DATASET: {**data, **datasets.get(DATASET, {})}},
    }


def _all_keys() -> list[str]:
    model_keys = (key for kind in ARCHS.values() for key in kind.dotted_keys("model."))
    return ["extends", "cache_root", "model.checkpoint", *model_keys, *_Sections.dotted_keys()]


def _read_yaml(path: Path, including: tuple[Path, ...]) -> list[DictConfig]:
    if path.resolve() in including:
        raise InputError(f"{path} extends itself")
    with open_text(path) as file:
        text = file.read(_LARGEST_RECIPE + 1).replace("\xa0", " ")  # as pasted from a web page
    if len(text) > _LARGEST_RECIPE:
        raise InputError(f"{path}: a recipe has at most {_LARGEST_RECIPE:,} characters")
    try:
        root = yaml.compose(text)
        if not isinstance(root, yaml.MappingNode):
            raise InputError("a recipe holds the sections model, datasets and run")
        if next(islice(_nodes(root), _MOST_VALUES, None), None):  # aliases of aliases grow exponentially
            raise InputError(f"a recipe has at most {_MOST_VALUES:,} values")
        config = OmegaConf.create(text)
    except (ValueError, OmegaConfBaseException) as error:
        raise InputError(f"{path}: {str(error).splitlines()[0]}") from None
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        line = f"line {mark.line + 1}: " if mark else ""
        raise InputError(f"{path}: {line}{getattr(error, 'problem', 'not valid YAML')}") from None
    assert isinstance(config, DictConfig)
    for section, value in config.items_ex(resolve=False):
        if value is None:  # all its lines are commented out
            del config[section]
    bases = config.pop("extends", [])
    names = bases if isinstance(bases, ListConfig | list) else [bases]
    files = [or_shipped(str(name), path.parent) for name in names]
    return [*(part for file in files for part in _read_yaml(file, (*including, path.resolve()))), config]


def _nodes(node: yaml.Node) -> Iterator[yaml.Node]:
    yield node
    for entry in () if isinstance(node, yaml.ScalarNode) else node.value:
        yield from _nodes(entry[1] if isinstance(node, yaml.MappingNode) else entry)


def _option(option: str) -> DictConfig:
    if "=" not in option.strip("="):
        raise InputError(f"the option '{option}' is not of the form key=value")
    try:
        return OmegaConf.from_dotlist([option])
    except (yaml.YAMLError, ValueError, RecursionError):
        raise InputError(f"the value in '{option}' is not valid YAML; put it in quotes") from None


def literal(value: Any) -> Any:
    """Users' paths and names are not interpolated."""
    if isinstance(value, Mapping):
        return {key: literal(item) for key, item in value.items()}
    if isinstance(value, list):
        return [literal(item) for item in value]
    return str(value).replace("${", "\\${") if isinstance(value, str | Path) else value
