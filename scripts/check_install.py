"""Install the last commit into a new environment outside the checkout, and use it there offline.

It needs about 7 GB, which it frees again. Run it with the checkout's own .venv.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(CHECKOUT / "tests" / "support"))

USE_THE_ZOO = """
import sys, lavis_hybridprompt, skimage.data
from lavis.models import load_model, model_zoo
from PIL import Image

assert lavis_hybridprompt.__file__.startswith(sys.prefix), lavis_hybridprompt.__file__
assert "hybrid_prompt" in str(model_zoo)
model = load_model("hybrid_prompt", "base", is_eval=True)
image = model.vis_processor(Image.fromarray(skimage.data.chelsea()))[None]
answers = model.predict_answers({"image": image, "text_input": ["What animal is this?"]})
assert answers == ["cat"], answers
model.load_checkpoint(sys.argv[1])
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", choices=["wheel", "git"])
    parser.add_argument("--python", default=sys.executable, help="the interpreter of the new environment")
    parser.add_argument(
        "--pinned", action="store_true", help="with the tools and constraints.txt, as make does"
    )
    args = parser.parse_args()

    from tiny import write_tiny_blip

    from lavis_hybridprompt.config import HybridPromptSettings
    from lavis_hybridprompt.nn.checkpoint import Checkpoint

    Checkpoint.find(HybridPromptSettings().weights)  # the zoo's weights must be cached to work offline
    with tempfile.TemporaryDirectory() as temporary:
        home = Path(temporary)
        python = install(home, args.python, args.source, pinned=args.pinned)
        use_offline(home, python, write_tiny_blip(home / "weights"))
    print(f"The {args.source} install works offline.")


def install(home: Path, base: str, source: str, *, pinned: bool) -> Path:
    python = home / "venv" / "bin" / "python"
    package = f"git+{CHECKOUT.as_uri().replace('://', '://localhost')}"  # older pips demand a host
    call(home, base, "-m", "venv", "venv")
    if source == "wheel":
        call(home, python, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", "dist", package)
        package = next(home.glob("dist/*.whl")).as_uri()
    pins = ["--constraint", str(CHECKOUT / "constraints.txt")] if pinned else []
    requirement = f"lavis-hybridprompt{'[dev]' if pinned else ''} @ {package}"
    call(home, python, "-m", "pip", "install", "--no-compile", *pins, requirement)
    call(home, python, "-m", "pip", "check")
    return python


def use_offline(home: Path, python: Path, weights: Path) -> None:
    from huggingface_hub.constants import HF_HOME

    os.environ.update(HF_HUB_OFFLINE="1", HF_HOME=HF_HOME, XDG_CACHE_HOME=str(home / "cache"))
    launcher = ["-m", "torch.distributed.run", "-m", "lavis_hybridprompt.launch"]
    options = ["--options", f"model.weights={weights}", "run.max_steps=4"]
    metrics = json.loads(call(home, python, *launcher, "--cfg-path", "projects/hybridprompt.yaml", *options))
    call(home, python, "-c", USE_THE_ZOO, metrics["folder"])
    image, command = next(home.glob("cache/**/val_000.png")), python.with_name("hybridprompt")
    print(call(home, command, "ask", image, "What color are the shapes?", "--model", metrics["folder"]))


def call(home: Path, *command: str | Path) -> str:
    print("$", *(str(word).strip().partition("\n")[0] for word in command), flush=True)
    ended = subprocess.run(command, cwd=home, stdout=subprocess.PIPE, text=True)
    if ended.returncode:
        sys.exit(f"{ended.stdout}\nThat command failed.")
    return ended.stdout


if __name__ == "__main__":
    main()
