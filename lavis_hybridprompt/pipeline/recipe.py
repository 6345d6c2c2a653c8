"""Reading a recipe: YAML in LAVIS's layout, with `extends`, options, and no key left unchecked."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from lavis_hybridprompt.data.sample import sample_location
from lavis_hybridprompt.data.text_files import open_text
from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.modeling.settings import ModelSettings
from lavis_hybridprompt.pipeline.model_folder import StoredModel, model_class
from lavis_hybridprompt.pipeline.recipe_settings import DataSettings, RunSettings
from lavis_hybridprompt.schema import Settings

DATASET = "coco_vqa"
_LARGEST_RECIPE = 100_000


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

    @classmethod
    def read(cls, path: Path | None, options: Sequence[str] = (), *layers: Mapping[str, Any]) -> "Recipe":
        """The file, then `layers` of plain values, then `key=value` options: later ones win.

        A layer that names data replaces the file's whole `datasets` section.
        """
        where = f"{path}: " if path else ""
        try:
            parts = [
                _literal({"model": {}, "run": {}, "sample": sample_location()}),
                *(_read_yaml(path, ()) if path else ()),
            ]
            merged = OmegaConf.merge(*parts)
            if any("datasets" in layer for layer in layers):
                merged.pop("datasets", None)  # type: ignore[call-arg]
            merged = OmegaConf.merge(merged, *map(_literal, layers), *map(_option, options))
            sections = _Sections.parse(OmegaConf.to_container(merged, resolve=True), "")
            model, checkpoint = read_model_section(sections.model)
        except (OmegaConfBaseException, TypeError) as error:
            raise InputError(f"{where}{str(error).splitlines()[0]}") from None
        except InputError as error:
            raise InputError(f"{where}{str(error).removeprefix(where)}") from None
        return cls(model, sections.datasets.coco_vqa, sections.run, checkpoint)


def read_model_section(section: Mapping[str, Any]) -> tuple[ModelSettings, StoredModel | None]:
    """A checkpoint brings its own settings, which the section may add to."""
    values = dict(section)
    folder = values.pop("checkpoint", None)
    stored = StoredModel.open(Path(str(folder)).expanduser()) if folder else None
    values = {"arch": "hybrid_prompt", **(stored.settings if stored else {}), **values}
    return model_class(values["arch"]).settings_class.parse(values, "model"), stored


def _read_yaml(path: Path, including: tuple[Path, ...]) -> list[DictConfig]:
    if path.resolve() in including:
        raise InputError(f"{path} extends itself")
    with open_text(path) as file:
        text = file.read(_LARGEST_RECIPE + 1)
    if len(text) > _LARGEST_RECIPE:
        raise InputError(f"{path}: a recipe has at most {_LARGEST_RECIPE:,} characters")
    try:
        if not isinstance(yaml.compose(text), yaml.MappingNode):
            raise InputError(f"{path}: a recipe holds the sections model, datasets and run")
        config = OmegaConf.create(text)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        line = f"line {mark.line + 1}: " if mark else ""
        raise InputError(f"{path}: {line}{getattr(error, 'problem', 'not valid YAML')}") from None
    assert isinstance(config, DictConfig)
    bases = config.pop("extends", [])
    names = [bases] if isinstance(bases, str) else bases
    return [
        *(part for name in names for part in _read_yaml(path.parent / name, (*including, path.resolve()))),
        config,
    ]


def _option(option: str) -> DictConfig:
    if "=" not in option.strip("="):
        raise InputError(f"the option '{option}' is not of the form key=value")
    try:
        return OmegaConf.from_dotlist([option])
    except yaml.YAMLError:
        raise InputError(f"the value in '{option}' is not valid YAML; put it in quotes") from None


def _literal(value: Any) -> Any:
    """Users' paths and names are not interpolated."""
    if isinstance(value, Mapping):
        return {key: _literal(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_literal(item) for item in value]
    return str(value).replace("${", "\\${") if isinstance(value, str | Path) else value
