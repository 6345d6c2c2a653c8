"""Adapters to LAVIS, and the only code that imports it. Importing this package registers everything."""

from lavis.models import model_zoo

from lavis_hybridprompt.plugin import models, processors, runner, scheduler, stock_network, task

__all__ = ["models", "processors", "runner", "scheduler", "stock_network", "task"]

# The zoo is a snapshot, taken before any plugin could register.
for _model in (models.HybridPromptModel, models.TCFModel):
    model_zoo.model_zoo[_model.arch] = list(_model.PRETRAINED_MODEL_CONFIG_DICT)
