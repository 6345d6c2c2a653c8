"""A checked recipe, as the `Config` that LAVIS's builders, task and runner read."""

from pathlib import Path
from typing import Any

from lavis.common.config import Config
from lavis.common.registry import registry
from omegaconf import OmegaConf

from lavis_hybridprompt.config import ZOO
from lavis_hybridprompt.training.recipe import Recipe, literal
from lavis_hybridprompt.training.stock_recipes import StockDefaults


class RecipeConfig(Config):
    """LAVIS's own passes misspelt keys, knows no `extends`, and brings back splits that a recipe left out."""

    def __init__(self, args: Any) -> None:
        self.args = args
        stock = StockDefaults(Path(registry.get_path("cache_root")), self._default_build_info)
        self.recipe = recipe = Recipe.read(Path(args.cfg_path), args.options or (), stock=stock)
        model = recipe.model.model_dump(mode="json")
        if model["arch"] not in ("tcf", "ensemble"):  # all others go by this name in the registry
            types = {arch: name for name, arch in ZOO.items()}
            model |= {"arch": "hybrid_prompt", "model_type": types.get(model["arch"], "base")}
        sections = OmegaConf.create(literal({"model": model, "run": recipe.run.model_dump(mode="json")}))
        datasets = {name: data.model_dump(mode="json") for name, data in recipe.datasets.named.items()}
        self.config = OmegaConf.merge(
            self.build_runner_config(sections),
            self.build_model_config(sections),
            literal({"datasets": datasets}),
        )

    @classmethod
    def of(cls, cfg: Config) -> "RecipeConfig":
        return cfg if isinstance(cfg, cls) else cls(cfg.args)

    @classmethod
    def _default_build_info(cls, name: str, kind: str) -> Any:
        """From the installed LAVIS, whose users often edit these paths."""
        config = cls.build_dataset_config(OmegaConf.create({"datasets": {name: {"type": kind}}}))
        return OmegaConf.to_container(config.datasets[name].build_info, resolve=True)
