"""What `train` and `compare` do with little data, when they are given no recipe."""

from dataclasses import replace

from lavis_hybridprompt.config import HybridPromptSettings, ModelSettings
from lavis_hybridprompt.training.recipe import Recipe

MOST_QUESTIONS = 4096
FEW_SHOT = {"template": False, "probe": True, "verified_answers": 3}
_EPOCHS = 3
# Any other setting is about the paper's model, and so asks for it.
_ALLOWED = {*ModelSettings.model_fields, *FEW_SHOT} - {"tune", "train_vision"}


def with_few_shot_defaults(recipe: Recipe, questions: int, *, own_topics: bool = False) -> Recipe:
    """The user's own settings stand. A recipe that asks for another kind of model is left as it is."""
    model, given = recipe.model, recipe.model.model_fields_set
    on_blip = isinstance(model, HybridPromptSettings) and model.backbone == "blip"
    if not (recipe.automatic and on_blip and given <= _ALLOWED and 0 < questions <= MOST_QUESTIONS):
        return recipe
    if recipe.checkpoint or recipe.run.adversarial.epochs:
        return recipe
    defaults = FEW_SHOT | {"template": own_topics}  # only the template reads topics
    model = model.changed(**{key: value for key, value in defaults.items() if key not in given})
    run = recipe.run
    if run.model_fields_set.isdisjoint({"max_epoch", "max_steps", "validate_every"}):
        # Validating takes about as long as an epoch, but snapshots need it for their calibration.
        run = run.changed(max_epoch=_EPOCHS, validate_every=1 if run.keep_snapshots else _EPOCHS)
    return replace(recipe, model=model, run=run)
