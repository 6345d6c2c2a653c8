"""The command line of `train.py`, which is LAVIS's."""

import argparse
import logging
import os
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from lavis_hybridprompt.api.extras import load_plugin
from lavis_hybridprompt.cli.console import console, show_json

logger = logging.getLogger(__name__)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description="Train or evaluate from a recipe, on one process or several."
    )
    parser.add_argument("--cfg-path", type=Path, required=True, metavar="YAML", help="the recipe")
    parser.add_argument(
        "--options", nargs="+", action="extend", default=[], metavar="KEY=VALUE", help="override its settings"
    )
    args, is_main = parser.parse_args(arguments), os.environ.get("RANK", "0") == "0"
    with console():
        if not is_main:
            logging.getLogger("lavis_hybridprompt").setLevel(logging.ERROR)
        metrics = _run(args)
        if is_main:
            show_json({key: value for key, value in metrics.items() if key not in ("counts", "by_topic")})


def _run(args: argparse.Namespace) -> dict[str, Any]:
    from lavis_hybridprompt.training.recipe import Recipe
    from lavis_hybridprompt.training.run import run_recipe

    # LAVIS takes seconds to load, so a bad recipe is refused first, as is a missing file that it names.
    recipe = Recipe.read(args.cfg_path, args.options)
    for data in recipe.datasets.named.values():
        if data.if_missing and not recipe.uses_cache_root:
            data.check_files_exist()
    if find_spec("lavis"):
        if not (lacking := load_plugin()):
            from lavis_hybridprompt.plugin.runner import launch

            return launch(args)
        logger.warning("This run does without %s.", " ".join(lacking.split()))
    return run_recipe(recipe, recipe.datasets.read())
