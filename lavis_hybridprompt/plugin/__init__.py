"""The only code that imports LAVIS. Importing it registers everything."""

from lavis.models import model_zoo

from lavis_hybridprompt.plugin import baselines, models, processors, runner, scheduler, task

__all__ = ["baselines", "models", "processors", "runner", "scheduler", "task"]

# The zoo is a snapshot, taken before any plugin could register.
for _model in (models.HybridPromptModel, models.TCFModel):
    model_zoo.model_zoo[_model.arch] = list(_model.PRETRAINED_MODEL_CONFIG_DICT)
