"""The command line of `train.py`, which is LAVIS's."""

import argparse
import os
from collections.abc import Sequence
from pathlib import Path

from lavis_hybridprompt.cli.console import console, show_json


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description="Train or evaluate from a recipe, on one process or several."
    )
    parser.add_argument("--cfg-path", type=Path, required=True, metavar="YAML", help="the recipe")
    parser.add_argument(
        "--options", nargs="+", action="extend", default=[], metavar="KEY=VALUE", help="override its settings"
    )
    args = parser.parse_args(arguments)
    with console():
        from lavis_hybridprompt.training.recipe import Recipe

        recipe = Recipe.read(args.cfg_path, args.options)
        if recipe.data.if_missing:
            recipe.data.check_files_exist()

        from lavis_hybridprompt.training.run import read_files, run_recipe

        metrics = run_recipe(recipe, read_files(recipe))
        if os.environ.get("RANK", "0") == "0":
            show_json({key: value for key, value in metrics.items() if key not in ("counts", "by_topic")})
