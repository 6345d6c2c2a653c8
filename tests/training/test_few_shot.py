from pathlib import Path

import pytest

from lavis_hybridprompt.training.few_shot import MOST_QUESTIONS, with_few_shot_defaults
from lavis_hybridprompt.training.recipe import Recipe

DATA = {"datasets": {"coco_vqa": {"build_info": {"annotations": {"train": {"storage": "train.csv"}}}}}}


def recipe(*options, file=None):
    return Recipe.read(file, options, DATA)


def test_little_data_gets_the_few_shot_recipe():
    chosen = with_few_shot_defaults(recipe("model.precision=float32"), MOST_QUESTIONS)
    assert (chosen.model.probe, chosen.model.template, chosen.run.max_epoch) == (True, False, 3)
    assert chosen.model.precision == "float32"


def test_the_users_settings_stand():
    chosen = with_few_shot_defaults(recipe("model.template=true", "run.max_steps=9"), 100)
    assert (chosen.model.probe, chosen.model.template) == (True, True)
    assert (chosen.run.max_epoch, chosen.run.validate_every) == (None, 1)


@pytest.mark.parametrize(("snapshots", "every"), [(0, 3), (2, 1)])
def test_only_epochs_that_are_kept_are_validated(snapshots, every):
    assert with_few_shot_defaults(recipe(f"run.keep_snapshots={snapshots}"), 100).run.validate_every == every


def test_own_topics_keep_the_template_that_reads_them():
    assert with_few_shot_defaults(recipe(), 100, own_topics=True).model.template


@pytest.mark.parametrize(
    ("given", "questions"),
    [
        (recipe(), MOST_QUESTIONS + 1),
        (recipe(file=Path("projects/hybridprompt.yaml")), 100),
        (recipe("model.tune=adapters"), 100),
        (recipe("model.soft_prompt_length=8"), 100),
        (recipe("model.backbone=regions"), 100),
        (recipe("model.arch=tcf"), 100),
        (recipe("run.adversarial.epochs=1"), 100),
    ],
)
def test_much_data_or_a_wish_for_another_model_changes_nothing(given, questions):
    assert with_few_shot_defaults(given, questions) == given
