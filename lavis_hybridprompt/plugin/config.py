"""A checked recipe, as the `Config` that LAVIS's task and runner read."""

import torch
from lavis.common.config import Config
from lavis.common.dist_utils import get_rank, get_world_size
from omegaconf import OmegaConf

from lavis_hybridprompt.training.recipe import Recipe


class RecipeConfig(Config):
    def __init__(self, recipe: Recipe, device: torch.device) -> None:
        self.recipe = recipe
        launch = {
            "device": str(device),
            "rank": get_rank(),
            "world_size": get_world_size(),
            "distributed": get_world_size() > 1,
            "train_splits": ["train"],
        }
        self.config = OmegaConf.create({"run": recipe.run.model_dump(exclude={"output_dir"}) | launch})
