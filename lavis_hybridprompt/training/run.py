"""The one way into training: from a recipe and its rows to a finished run folder."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from pathlib import Path

from lavis_hybridprompt.config import ModelSettings
from lavis_hybridprompt.data.images import file_digest
from lavis_hybridprompt.data.records import Record
from lavis_hybridprompt.data.regions import RegionSource
from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.store.model_folder import WEIGHT_KEYS, WEIGHTS, StoredModel, pinned
from lavis_hybridprompt.store.pictures import check_regions, detector_setting
from lavis_hybridprompt.store.run_folder import Entry, Identity, RunFolder, first_difference, job_id
from lavis_hybridprompt.training import results, tensorboard
from lavis_hybridprompt.training.data import TrainingData
from lavis_hybridprompt.training.job import Job, digest
from lavis_hybridprompt.training.processes import from_main, gather, is_main, process_group, rank, world_size
from lavis_hybridprompt.training.recipe import STORED_DATA_KEYS, Recipe
from lavis_hybridprompt.training.task import Task
from lavis_hybridprompt.training.trainer import Trainer
from lavis_hybridprompt.training.validation import best_answers

logger = logging.getLogger(__name__)

Files = Mapping[str, Sequence[Record]]


def run_recipe(
    recipe: Recipe,
    files: Files | TrainingData,
    folder: Path | None = None,
    *,
    task: Task | None = None,
    score_test: bool = True,
) -> Entry:
    """Train or evaluate, or go on from the last save. Returns the run's metrics and its `folder`.

    By default the folder lies under `run.output_dir` and is named after the settings and the data,
    so the same command resumes and no other can touch it. Only the main process touches it.
    """
    if recipe.run.tensorboard:
        tensorboard.check_installed()
    with process_group(recipe.run) as device:
        if not is_main():
            logging.getLogger("lavis_hybridprompt").setLevel(logging.ERROR)
        if recipe.replaced:
            logger.info(recipe.replaced)
        data = files if isinstance(files, TrainingData) else prepare_data(recipe, files)
        if folder is None:
            recipe, folder = _find_run(recipe, data)
        else:
            recipe = _as_it_ran(recipe, from_main(lambda: RunFolder(folder).identity() or {}))
        recipe = _pinned(recipe, data.regions)
        run, identity = RunFolder(folder.absolute()), _identity(recipe, data)
        _check_processes_agree(identity)
        with run.claim(identity, recipe.given) if is_main() else nullcontext():
            if metrics := from_main(run.metrics):
                logger.info("This run is already finished: %s", run.path)
            else:
                job = Job(recipe, data, run, device, task or Task())
                logger.info("Recipe: %s. Run folder: %s", recipe.name, run.path)
                metrics = {"recipe": recipe.name, **_carry_out(job, score_test)}
                if is_main():
                    run.finish(metrics)
        return {**metrics, "folder": str(run.path)}


def prepare_data(recipe: Recipe, files: Files) -> TrainingData:
    return TrainingData.prepare(files, recipe, recipe.data.regions.open() if recipe.data.regions else None)


def _carry_out(job: Job, score_test: bool) -> Entry:
    model, splits = job.model, job.data.splits
    if not model.is_open:
        job.data.log_reachable(job.candidates or model.vocabulary.answers)
    if job.run.evaluate:
        model.check_can_answer()
        metrics = _score(job, "val") if "val" in splits else {}
    else:
        metrics = _train(job)
    for name in (name for name in splits if score_test and name not in ("train", "val")):
        metrics[name] = _score(job, name)
        logger.info("Answers to %s: %s", name, metrics[name]["predictions"])
    return metrics


def _train(job: Job) -> Entry:
    """A large val would take longer than the steps, so the trainer sees a sample and best/ all of it."""
    whole = job.data
    job.data = sample = whole.with_val_sample(job.run.validation_questions, job.run.seed)
    if sample is not whole:
        logger.info("While training, %d of the validation questions are scored.", len(sample.splits["val"]))
    metrics = Trainer(job).train()
    job.data = whole
    if is_main():
        results.draw(job)
    if sample is not whole:
        metrics["sample"] = {key: metrics[key] for key in ("questions", "accuracy")}
        metrics |= _score(job, "val")
    return metrics


def _score(job: Job, split: str) -> Entry:
    if not job.run.evaluate:
        best = job.folder.best
        job.model.load_trained_state(from_main(lambda: StoredModel.open(best).tensors()), best)
    answers = best_answers(job, job.data.splits[split])
    return results.scored(job, split, answers, "the model" if job.run.evaluate else "best")


def _pinned(recipe: Recipe, regions: RegionSource | None) -> Recipe:
    """With every pretrained file named by its content."""
    settings: ModelSettings = recipe.model
    if regions and not recipe.checkpoint and "model.detector" not in recipe.given:
        settings = settings.changed(detector=detector_setting(regions))
    settings = pinned(settings)
    if regions:
        check_regions(settings, regions, may_lack_tags=recipe.may_lack_tags)
    return replace(recipe, model=settings)


def _identity(recipe: Recipe, data: TrainingData) -> Identity:
    start, settings, answers = recipe.checkpoint, recipe.data, data.answers(recipe)
    own = start.vocabulary.answers if start else answers
    scoring = list(answers) if start and recipe.run.evaluate and settings.answer_list else None
    return {
        "model": recipe.model.model_dump(),
        "run": recipe.run.that_shape_results(world_size()),
        "data": {
            **data.fingerprints,
            "answers": digest((own, scoring)),
            "topic_file": file_digest(settings.topics) if settings.topics else None,
            "checkpoint": file_digest(start.folder / WEIGHTS) if start else None,
            **settings.model_dump(include=set(STORED_DATA_KEYS)),
        },
    }


def _as_it_ran(recipe: Recipe, stored: Entry) -> Recipe:
    """Without the settings that the stored run's release ignored."""
    return replace(recipe, data=recipe.data.changed(**stored.get("no_effect", {})))


def _find_run(recipe: Recipe, data: TrainingData) -> tuple[Recipe, Path]:
    """The run that this recipe began, under whichever defaults, or else a new one."""
    home, fingerprints = recipe.run.output_dir, data.fingerprints

    def stored_runs() -> list[tuple[Path, Entry]]:
        runs = []
        for path in sorted(home.glob("*/run.json")):
            with suppress(InputError):
                runs.append((path.parent, RunFolder(path.parent).identity() or {}))
        return [(path, stored) for path, stored in runs if fingerprints.items() <= stored["data"].items()]

    for path, stored in from_main(stored_runs):
        with suppress(InputError):
            # An earlier format does not say what its run was given, so only what has a new default is not.
            resumed = Recipe.of(recipe.values, recipe.path, {"given": stored.get("given_at_most"), **stored})
            resumed = _as_it_ran(resumed, stored)
            if not first_difference(stored, _identity(_pinned(resumed, data.regions), data)):
                return resumed, path
    return recipe, home / job_id(_identity(_pinned(recipe, data.regions), data))


def _check_processes_agree(identity: Identity) -> None:
    """Each node reads its own copies. Weights are named `place@digest`, and only the place may differ."""
    mine = {
        f"{section}.{key}": str(value).rpartition("@")[2] if key in WEIGHT_KEYS else value
        for section, values in identity.items()
        for key, value in values.items()
    }
    for other, theirs in enumerate(gather([mine])):
        if differing := [key for key in mine if mine[key] != theirs.get(key)]:
            raise InputError(f"{differing[0]} differs between processes {rank()} and {other} of this run.")
