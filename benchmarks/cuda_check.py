"""Check a GPU against the CPU on random full-size BLIP weights, and time it beside transformers' BLIP.

It needs no downloaded weights and no LAVIS. `--device cpu` checks the script itself.
"""

import argparse
import string
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
from safetensors.torch import save_file
from transformers import BlipConfig, BlipForQuestionAnswering

from lavis_hybridprompt.config import HybridPromptSettings
from lavis_hybridprompt.models.batch import Label, Questions
from lavis_hybridprompt.models.hybrid_prompt import HybridPrompt
from lavis_hybridprompt.models.vocabulary import Vocabulary

ANSWERS = ["yes", "no", "red", "blue", "two dogs"]
QUESTIONS = [
    "Is it red?",
    "What color is the dog?",
    "How many dogs are there?",
    "Who is that?",
    "Where is it?",
]
TOLERANCE = 1e-3


def random_blip(folder: Path) -> BlipForQuestionAnswering:
    vision = {"image_size": 384, "initializer_range": 0.02}
    model = BlipForQuestionAnswering(
        BlipConfig(text_config={"num_attention_heads": 12}, vision_config=vision)
    )
    save_file({name: t.clone() for name, t in model.state_dict().items()}, folder / "model.safetensors")
    words = [word.strip("?") for text in (*ANSWERS, *QUESTIONS) for word in text.lower().split()]
    tokens = list(dict.fromkeys(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words, *string.punctuation]))
    tokens += [f"[unused{n}]" for n in range(model.config.text_config.vocab_size - 2 - len(tokens))]
    (folder / "vocab.txt").write_text("\n".join(tokens))
    return model.eval()


def build(folder: Path, device: str, precision: str) -> HybridPrompt:
    torch.manual_seed(0)
    settings = HybridPromptSettings.parse({"weights": str(folder), "precision": precision}, "model")
    return HybridPrompt(settings, Vocabulary.untrained(ANSWERS)).to(device)


def batch(model: HybridPrompt, pixels: torch.Tensor) -> Questions:
    with torch.no_grad():
        visuals = model.vision(pixels)
    return Questions(visuals, [i for i in range(len(pixels)) for _ in QUESTIONS], QUESTIONS * len(pixels))


def outputs(model: HybridPrompt, pixels: torch.Tensor) -> dict[str, torch.Tensor]:
    questions = batch(model.eval(), pixels)
    scores = torch.tensor(
        [[score for _, score in sorted(row)] for row in model.rank(questions, len(ANSWERS))]
    )
    labels = [
        Label({"yes": 1.0}, "judge", frozenset({"judge"}), seed) for seed in range(len(questions.texts))
    ]
    objective = model.train().objective(questions, labels, 0.0)
    losses = torch.stack([*objective.fixed.values(), *objective.run(None).losses.values()])
    losses.sum().backward()
    gradients = torch.cat([p.grad.flatten() for p in model.parameters() if p.grad is not None])
    found = {
        "features": questions.visuals[0].features,
        "scores": scores,
        "losses": losses,
        "gradients": gradients,
    }
    return {name: tensor.detach().float().cpu() for name, tensor in found.items()}


def best_seconds(work: Callable[[], object], repeats: int) -> float:
    """Both contestants end by reading their answers on the CPU, which waits for the GPU."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return min(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--images", type=int, default=12)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    if args.device != "cpu" and not torch.cuda.is_available():
        raise SystemExit("There is no GPU here.")
    with tempfile.TemporaryDirectory() as name:
        folder, pixels = Path(name), torch.randn(args.images, 3, 384, 384)
        peer = random_blip(folder).to(args.device)
        expected, found = (
            outputs(build(folder, device, "float32"), pixels[:2]) for device in ("cpu", args.device)
        )
        errors = {key: float((found[key] - value).norm() / value.norm()) for key, value in expected.items()}
        print("Relative difference from the CPU:", errors)

        ours = build(folder, args.device, "auto").eval()
        repeated = pixels.repeat_interleave(len(QUESTIONS), 0)
        ids = torch.randint(5, 30, (len(repeated), 8), device=args.device)
        # Random weights never end an answer, so the peer is stopped at a typical length.
        for title, work in {
            "lavis-hybridprompt": lambda: ours.best(batch(ours, pixels)),
            "transformers": lambda: peer.generate(ids, repeated.to(args.device), max_new_tokens=3).tolist(),
        }.items():
            print(f"{title}: {best_seconds(work, args.repeats) / len(repeated):.4f} s a question")
    if not all(error <= TOLERANCE for error in errors.values()):
        raise SystemExit(f"{args.device} differs from the CPU by more than {TOLERANCE}.")


if __name__ == "__main__":
    main()
