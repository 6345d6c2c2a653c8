import dataclasses
import inspect
import math

import pytest
import torch
from small_models import ANSWERS, DEVICE, LABELS, TEXTS, as_if_trained, ask, losses_of, rank, take_steps
from tiny import VOCABULARY

from lavis_hybridprompt.answering.batch import Batch
from lavis_hybridprompt.answering.ensemble import Ensemble
from lavis_hybridprompt.config import HybridPromptSettings
from lavis_hybridprompt.models.batch import Questions
from lavis_hybridprompt.models.vocabulary import Vocabulary
from lavis_hybridprompt.nn.attention import AttentionLayout
from lavis_hybridprompt.prompts.library import SampleLibrary
from lavis_hybridprompt.prompts.topic_file import Topic
from lavis_hybridprompt.prompts.topics import Topics
from lavis_hybridprompt.store.model_folder import StoredModel, save_model

CLOZE = "[CLS] the square is [ANS] color"
SOFT = "and we can notice that [SOFT1] [SOFT2] [SOFT3] [SOFT4]"


@pytest.fixture
def fillings_of(monkeypatch):
    """The fillings that a call gives to the backbone: for each question, the positive one comes first."""

    def fillings_of(model, call):
        seen, fill = [], model.fill
        with monkeypatch.context() as patch:
            patch.setattr(model, "fill", lambda questions, rows: seen.append(rows) or fill(questions, rows))
            call()
        return seen[-1]

    return fillings_of


def always_predicts(model, topic):
    with torch.no_grad():
        model.atc.output.bias[model.vocabulary.library.topics.index(topic)] = 100
    return model


@pytest.mark.parametrize(
    ("switch", "losses", "templates", "text"),
    [
        (None, "atc amc afv", 5, f"{CLOZE} which is a color such as {{}} {SOFT} [SEP]"),
        ("answer_verification", "atc amc", 5, f"{CLOZE} which is a color such as {{}} {SOFT} [SEP]"),
        ("soft_prompts", "atc amc afv", 5, f"{CLOZE} which is a color such as {{}} [SEP]"),
        ("contrastive_samples", "atc amc afv", 1, f"{CLOZE} which is a color such as {{}} {SOFT} [SEP]"),
        (
            "topic_classification",
            "amc afv",
            1,
            f"{CLOZE} which is a [TOP] such as [S1] [S2] [S3] {SOFT} [SEP]",
        ),
        ("prompt_concatenation", "amc afv", 1, f"{CLOZE} [SEP]"),
    ],
)
def test_each_row_of_table_4(build, fillings_of, switch, losses, templates, text):
    model = build(
        "regions", soft_prompt_length=4, negative_templates=4, **({switch: False} if switch else {})
    )
    assert list(losses_of(model)) == losses.split()
    fillings = fillings_of(model, lambda: losses_of(model))[0]
    assert len(fillings) == templates
    samples = model.backbone.tokenizer.encode(" ".join(fillings[0].samples) if fillings[0] else "")
    tokens = model.prompts.tokens(model.prompts.encode(TEXTS[0], fillings[0]).ids)
    assert " ".join(tokens) == text.format(" ".join(model.prompts.tokens(samples)))


def test_the_first_losses_are_those_of_level_heads(build):
    model = build("blip", contrastive_samples=False, topic_cues=False)
    model.atc.output.initialise(0.0).to(DEVICE)
    losses = losses_of(model)
    assert list(losses) == ["atc", "amc", "afv", "decoder"]
    assert losses["atc"].item() == pytest.approx(math.log(24))
    assert losses["amc"].item() == pytest.approx((1 + 1 / 3 + 1 + 1) / 3 * math.log(len(ANSWERS)))


def test_the_topic_layer_starts_by_reading_every_word_equally(build):
    attention, x = build("blip").atc.stack.blocks[0].attention, torch.randn(5, 32, device=DEVICE)
    read = attention(x, [attention.keys_values(x, AttentionLayout.within([5]))])
    torch.testing.assert_close(read, 16 * x.mean(0).expand(5, -1), atol=1e-4, rtol=0)


def test_the_topic_loss_is_the_cross_entropy_of_the_gold_topic(build):
    model = as_if_trained(build("regions"))
    logs, topics = model.classify_topics(ask(model)).log_softmax(1), model.vocabulary.library.topics
    expected = -sum(logs[row, topics.index(label.topic)] for row, label in enumerate(LABELS)) / 3
    torch.testing.assert_close(losses_of(model)["atc"], expected)
    assert len(model.atc.stack.blocks) == 1


def test_the_decoder_loss_weighs_each_answer_by_its_share(build):
    model = build("blip")
    questions, decoder = ask(model), model.backbone.decoder
    answering = decoder.decoding(model.read(questions, [[], [], []]).questions)
    expected = 0
    for row, label in enumerate(LABELS):
        for answer, share in label.shares.items():
            word = VOCABULARY.index(answer)
            first, second = answering.next_tokens([(row, ()), (row, (word,))])
            expected -= share * (first[word] + second[decoder.end]) / len(LABELS)
    torch.testing.assert_close(losses_of(model)["decoder"], expected)


@pytest.mark.parametrize("kind", ["blip", "albef", "regions"])
def test_a_batchs_losses_are_the_means_of_its_questions(build, kind):
    model = as_if_trained(build(kind))
    questions, singles = ask(model), []
    for image, text, label in zip(questions.images, questions.texts, LABELS, strict=True):
        objective = model.objective(Questions(questions.visuals, [image], [text]), [label], 0.0)
        singles.append({**objective.fixed, **objective.run(None).losses})
    means = {name: sum(single[name] for single in singles) / 3 for name in singles[0]}
    torch.testing.assert_close(losses_of(model), means, atol=1e-4, rtol=1e-5)


@pytest.mark.parametrize("kind", ["blip", "albef", "regions"])
def test_negative_templates_do_not_reach_the_positive_one(build, kind):
    model = as_if_trained(build(kind))
    questions, fillings = ask(model), list(map(model.vocabulary.library.fixed, ("color", "time", "animal")))
    readings = [model.read(questions, model.fill(questions, [row] * 3)) for row in (fillings, fillings[:1])]
    torch.testing.assert_close(*([texts[0] for texts in hidden.texts] for hidden in readings))


def test_negatives_exclude_the_filled_topic_and_every_gold_one(build, fillings_of):
    model = always_predicts(build("regions", training_topic="predicted", negative_templates=50), "animal")
    for label, (positive, *negatives) in zip(
        LABELS, fillings_of(model, lambda: losses_of(model)), strict=True
    ):
        assert positive.topic == "animal"
        allowed = set(model.vocabulary.library.topics) - {"animal", *label.gold_topics}
        assert sorted(filling.topic for filling in negatives) == sorted(allowed)


@pytest.mark.parametrize(
    ("mode", "progress", "share"),
    [
        ("gold", 1.0, 0),
        ("predicted", 0.0, 1),
        ("scheduled", 0.0, 0),
        ("scheduled", 0.5, 0.5),
        ("scheduled", 1.0, 1),
    ],
)
def test_training_moves_from_the_gold_topic_to_the_predicted_one(build, fillings_of, mode, progress, share):
    model = always_predicts(build("regions", training_topic=mode), "animal")
    labels = [dataclasses.replace(LABELS[0], seed=seed) for seed in range(100)]
    questions = ask(model, [TEXTS[0]] * 100, [0] * 100)
    topics = [
        row[0].topic for row in fillings_of(model, lambda: model.objective(questions, labels, progress))
    ]
    assert set(topics) <= {"animal", "color"}
    assert topics.count("animal") / 100 == pytest.approx(share, abs=0.15 * (0 < share < 1))


def test_no_label_reaches_inference(build, fillings_of):
    assert [field.name for field in dataclasses.fields(Questions)] == [
        "visuals",
        "images",
        "texts",
        "kv_cache",
    ]
    assert list(inspect.signature(Batch).parameters) == ["pictures", "images", "texts", "choices"]
    model = always_predicts(as_if_trained(build("blip")), "animal")
    assert not any(
        "label" in name
        for call in (model.scores, Ensemble.rank, Ensemble.best)
        for name in inspect.signature(call).parameters
    )
    questions = ask(model)
    before = rank(model, questions, 5)
    sum(losses_of(model.train()).values()).backward()
    losses_of(model.eval())
    assert rank(model, questions, 5) == before
    assert (
        fillings_of(model, lambda: rank(model, questions)) == [[model.vocabulary.library.fixed("animal")]] * 3
    )


def test_the_decoder_reads_the_template_only_through_its_gate(build):
    model = build("blip", answers=())
    questions = ask(model)
    before = rank(model, questions, 3)
    with torch.no_grad():
        model.prompts.vectors += torch.randn_like(model.prompts.vectors)
        assert rank(model, questions, 3) == before
        model.gate += 1
    assert rank(model, questions, 3) != before


def test_with_no_heads_and_a_closed_gate_the_template_is_not_read(build):
    model = build("blip", answers=())
    assert not model.reads_template
    assert as_if_trained(model).reads_template and build("blip").reads_template


def predicted_topics(model, texts):
    return [filling.topic for filling in model.predicted_fillings(ask(model, texts, [0] * len(texts)))]


@pytest.mark.parametrize("kind", ["blip", "regions"])
def test_the_topic_classifier_starts_from_what_the_question_says(build, kind):
    assert predicted_topics(build(kind), TEXTS) == ["color", "judge", "number"]
    assert predicted_topics(build(kind, topic_cues=False), TEXTS) != ["color", "judge", "number"]


def test_a_question_with_no_cue_is_left_to_the_classifier(build):
    cued, plain = (as_if_trained(build("blip", topic_cues=cues)) for cues in (True, False))
    questions = ask(cued, ["What is behind the chair?"], [0])
    assert cued.classify_topics(questions).equal(plain.classify_topics(questions))


def test_a_stored_model_keeps_its_own_cues(tiny_blip, tmp_path):
    topics = Topics({"shade": Topic(cues=("color",)), "count": Topic(cues=("how many",))})
    settings = HybridPromptSettings(weights=str(tiny_blip))
    save_model(Ensemble(settings, Vocabulary((), (), SampleLibrary.build(topics))), tmp_path)
    model = StoredModel.open(tmp_path).build().networks["hybrid_prompt"]
    assert predicted_topics(model, TEXTS[::2]) == ["shade", "count"]


def test_training_overrules_a_wrong_cue(build):
    model = build("regions")
    take_steps(model, 10, labels=[dataclasses.replace(label, topic="animal") for label in LABELS])
    assert predicted_topics(model, TEXTS) == ["animal"] * 3
