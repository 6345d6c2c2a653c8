"""Reading a recipe: YAML in LAVIS's layout, with `extends`, options, and no key left unchecked."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, cast

import yaml
from omegaconf import DictConfig, ListConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from lavis_hybridprompt.config import HybridPromptSettings, ModelSettings, Settings
from lavis_hybridprompt.data.sample import sample_location
from lavis_hybridprompt.data.text_files import open_text
from lavis_hybridprompt.errors import InputError, did_you_mean
from lavis_hybridprompt.models.model import BackboneModel
from lavis_hybridprompt.store.model_folder import StoredModel, model_class
from lavis_hybridprompt.training.recipe_settings import DataSettings, RunSettings
from lavis_hybridprompt.training.shipped import or_shipped

DATASET = "coco_vqa"
_LARGEST_RECIPE = 100_000
_MOST_VALUES = 10_000


class _Datasets(Settings):
    coco_vqa: DataSettings


class _Sections(Settings):
    model: dict[str, Any]
    datasets: _Datasets
    run: RunSettings
    sample: str
    """The folder of the built-in sample, for `${sample}` in paths."""


@dataclass(frozen=True)
class Recipe:
    model: ModelSettings
    data: DataSettings
    run: RunSettings
    checkpoint: StoredModel | None = None
    """The model to start from or evaluate."""
    automatic: bool = False
    """No file was given, so the defaults may follow the amount of data."""

    @classmethod
    def read(cls, path: Path | None, options: Sequence[str] = (), *layers: Mapping[str, Any]) -> "Recipe":
        """The file, then `layers` of plain values, then `key=value` options: later ones win.

        A layer that names data replaces the file's whole `datasets` section.
        """
        where = f"{path}: " if path else ""
        try:
            parts = [
                _literal({"model": {}, "run": {}, "sample": sample_location()}),
                *(_read_yaml(or_shipped(path), ()) if path else ()),
            ]
            merged = OmegaConf.merge(*parts)
            if any("datasets" in layer for layer in layers):
                cast(DictConfig, merged).pop("datasets", None)
            merged = OmegaConf.merge(merged, *map(_literal, layers), *map(_option, options))
            values = OmegaConf.to_container(merged, resolve=True)
            sections = _Sections.parse(values, "", _all_keys())
            model, checkpoint = read_model_section(sections.model)
        except (OmegaConfBaseException, TypeError) as error:
            raise InputError(f"{where}{str(error).splitlines()[0]}") from None
        except InputError as error:
            raise InputError(f"{where}{str(error).removeprefix(where)}") from None
        return cls(model, sections.datasets.coco_vqa, sections.run, checkpoint, automatic=path is None)


def read_model_section(section: Mapping[str, Any]) -> tuple[ModelSettings, StoredModel | None]:
    """A checkpoint brings its own settings, which the section may add to."""
    values = dict(section)
    folder = values.pop("checkpoint", None)
    stored = StoredModel.open(Path(str(folder)).expanduser()) if folder else None
    values = {"arch": "hybrid_prompt", **(stored.settings if stored else {}), **values}
    kind = model_class(values["arch"])
    settings = kind.settings_class.parse(values, "model", ["model.checkpoint", *_Sections.dotted_keys()])
    if issubclass(kind, BackboneModel) and settings.model_type != "base":
        hint = did_you_mean(settings.model_type, ["base"])
        raise InputError(f"model.model_type: unknown '{settings.model_type}'; {hint}")
    return settings, stored


def _all_keys() -> list[str]:
    return [
        "extends",
        "model.checkpoint",
        *HybridPromptSettings.dotted_keys("model."),
        *_Sections.dotted_keys(),
    ]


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


def _literal(value: Any) -> Any:
    """Users' paths and names are not interpolated."""
    if isinstance(value, Mapping):
        return {key: _literal(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_literal(item) for item in value]
    return str(value).replace("${", "\\${") if isinstance(value, str | Path) else value
