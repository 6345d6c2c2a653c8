import gzip
import json
import re
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lavis_hybridprompt.prompts.instructions import readable_part, without_instructions

QUESTION = "What color is the cup?"
PREAMBLE = "This photograph was taken in a kitchen last week. " * 8
PUBLISHED = [
    # LLaVA
    "{}\nAnswer the question using a single word or phrase.",
    "<image>\n{}",
    "USER: <image>\n{}\nAnswer the question using a single word or phrase. ASSISTANT:",
    "A chat between a curious human and an artificial intelligence assistant. The assistant gives helpful, "
    "detailed, and polite answers to the human's questions. USER: <image>\n{} ASSISTANT:",
    # BLIP-2 and InstructBLIP
    "Question: {}",
    "Question: {} Answer:",
    "Question: {} Short answer:",
    "Q: {} A:",
    "{} A short answer to the question is",
    "Given the image, answer the following question with no more than three words. {}",
    "Based on the image, respond to this question with a short answer: {}. Answer:",
    "Use the provided image to answer the question: {} Provide your answer as short as possible:",
    'What is the answer to the following question? "{}"',
    'The question "{}" can be answered using the image. A short answer is',
    # VLMEvalKit, SmolVLM and PaliGemma
    "{}\nPlease try to answer the question with short words or phrases if possible.",
    "{} Please answer yes or no.",
    "{}\nAnswer the question directly.",
    "{}\nGive a very brief answer.",
    "answer en {}",
]
TYPED = [
    "{} Answer in one word.",
    "{} answer in one word",
    "{}Answer in one word.",
    "{}\r\n\r\nANSWER IN ONE WORD!",
    "{} (one word)",
    "{} [short answer]",
    "{} (Answer in 1-3 words.)",
    "{} One word only, please.",
    "{} Be concise. Do not explain.",
    "{} Don\u2019t explain, just give the answer.",
    "{} Keep it short.",
    "{} Keep your answer brief and do not add any extra text.",
    "{} Reply with 'yes' or 'no'.",
    "{} Yes or no?",
    "{} -yes/no",
    "{} Respond with a single number.",
    "{} Your answer should be a single word.",
    "{} Output only the final answer, without punctuation.",
    "{} No full sentences.",
    "{} Can you answer in one word?",
    "Answer in one word: {}",
    "In one word, {}",
    "Briefly - {}",
    "Please answer briefly. {}",
    "Look at the image carefully and answer the following question.\n{}",
    "You are a helpful visual assistant. {} Answer with at most 3 words.",
]


@pytest.mark.parametrize("frame", PUBLISHED + TYPED)
def test_an_instruction_is_dropped(frame):
    assert without_instructions(frame.format(QUESTION)).rstrip(".") == QUESTION


@pytest.mark.parametrize(
    ("text", "question"),
    [
        ("What color is the cup, in one word?", QUESTION),
        ("What color is the cup (one word)?", QUESTION),
        ("Is the cup red, yes or no?", "Is the cup red?"),
        ("what color is the cup answer in one word", "what color is the cup"),
        ("Name the animal. Answer in one word.", "Name the animal."),
        ("The left cup is mine. What color is it? Be brief.", "The left cup is mine. What color is it?"),
        ("\u8fd9\u662f\u4ec0\u4e48\uff1fAnswer in one word.", "\u8fd9\u662f\u4ec0\u4e48\uff1f"),
    ],
)
def test_the_rest_stays_as_it_was_typed(text, question):
    assert without_instructions(text) == question


@pytest.mark.parametrize(
    "text",
    [
        "Is the title written in one word?",
        "Is it one word, two words, or three words?",
        "Is the answer short?",
        "Can you answer the phone here?",
        "What is the answer to the question on the board?",
        "Do you answer in one word or two?",
        "In the picture, is the man short?",
        "With short hair, who is on the left?",
        "What is the dog (the short one) doing?",
        'Does the sign say "Stop. Answer the question."?',
        'Who asks "What is the answer?" in the picture?',
        "Look at the image. State the color of the car in one word.",
        "Look closely. Answer the question in the image.",
        "Answer the question.",
        "The car is red. Answer yes or no.",
        "You are an expert skier. Which slope would you take?",
        "Which way does it point? Answer with left or right.",
        "What is this? Answer in French.",
        "What is this? If the information is insufficient, respond with 'Unanswerable'.",
        "What is it?\nA. cat\nB. dog\nAnswer with the option's letter from the given choices directly.",
        "What is  the total ?\n",
        "What is it? :)",
        "",
    ],
)
def test_what_bears_on_the_answer_is_left_alone(text):
    assert without_instructions(text) == text


@settings(derandomize=True, deadline=None)
@given(
    st.lists(st.sampled_from([*re.split(r"( |\{\})", " ".join(TYPED)), "zebra", '"', "\n", "?"])).map("".join)
)
def test_no_word_of_content_is_lost_and_something_is_left(text):
    question = without_instructions(text)
    assert question.count("zebra") == text.count("zebra")
    assert bool(question) == bool(text)


@pytest.mark.parametrize("piece", [" ", "\n", "(", '"', "a, ", "q: ", "Be brief. ", " answer in", "?"])
def test_a_huge_text_takes_time_in_step_with_its_length(piece):
    started = time.process_time()
    readable_part(f"a{piece * (100_000 // len(piece))}b", lambda _: False)
    assert time.process_time() - started < 2


def at_most(words):
    return lambda text: len(text.split()) <= words


def test_context_is_kept_where_it_fits():
    assert readable_part(f"{PREAMBLE}{QUESTION} Be brief.", at_most(100)) == PREAMBLE + QUESTION


@pytest.mark.parametrize(
    "frame", ["{1}{0}", "{0} {1}", "Context: {1}\nQuestion: {0}\nAnswer:", "{1}{0}\n{1}"]
)
def test_of_a_long_text_the_question_is_read_wherever_it_stands(frame):
    assert readable_part(frame.format(QUESTION, PREAMBLE), at_most(64)) == QUESTION


@pytest.mark.parametrize("text", [f"{PREAMBLE}Name the color.", "is it red or " * 20 + "blue?"])
def test_a_text_is_never_cut_to_something_that_does_not_ask(text):
    assert readable_part(text, at_most(64)) is None


def test_real_questions_are_left_alone_and_found_again_inside_instructions(real_data):
    rows = json.loads(gzip.decompress((real_data / "vqav2_text/questions.json.gz").read_bytes()))
    for name in ("train", "val", "test"):
        rows += [row for file in real_data.glob(f"*/{name}.json") for row in json.loads(file.read_bytes())]
    questions = sorted({row["question"] for row in rows if not row["question"].endswith("? -yes/no")})
    assert len(questions) > 30_000
    assert [question for question in questions if without_instructions(question) != question] == []
    frames = PUBLISHED + TYPED
    plain = [
        question for question in questions if re.fullmatch(r"\S+( \S+)*\?", question) and '"' not in question
    ]
    framed = (
        (question, frames[place % len(frames)].format(question)) for place, question in enumerate(plain)
    )
    assert [text for question, text in framed if without_instructions(text).rstrip(".") != question] == []
