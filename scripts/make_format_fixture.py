"""Record a tiny stopped run in today's format, which tests/faults/test_formats.py holds later releases to.

Run it once for each new format, and commit the folder. A released format's folder is never made again.
"""

import json
import os
import shutil
import signal
import sys
import tempfile
from functools import partial
from pathlib import Path

TESTS = Path(__file__).resolve().parents[1] / "tests"
sys.path.insert(0, str(TESTS / "support"))

QUESTIONS = ["What color is the square?", "Is the square red?"]
OPTIONS = [
    "model.experts=[blip,smolvlm,probe,verification,hybrid_prompt]",  # every kind of tensor
    "model.adapter_rank=1",
    "run.max_epoch=2",
    "run.batch_size_train=8",
]


def main() -> None:
    from faults import during_step, signal_group
    from runs import copy_with_paths, ensemble_command, run, succeed
    from tiny import write_questions, write_tiny_blip
    from tiny_smolvlm import write_tiny_smolvlm

    from lavis_hybridprompt.store.model_folder import FORMAT

    target = TESTS / "faults" / f"format_{FORMAT}"
    if target.exists():
        sys.exit(f"{target} exists. Delete it only if that format was never released.")
    with tempfile.TemporaryDirectory() as temporary:
        os.environ["XDG_CACHE_HOME"] = f"{temporary}/cache"
        home = Path(temporary).resolve() / "fixture"
        train, val = write_questions(home, "train", 12), write_questions(home, "val", 4)
        weights = write_tiny_blip(home / "weights"), write_tiny_smolvlm(home / "smolvlm")
        command = ensemble_command(train, *weights, home / "run", *OPTIONS, "--val", str(val))
        stopped = run(command, partial(during_step, 7, partial(signal_group, signal.SIGTERM)))
        assert stopped.code == 130, stopped.output
        ask = ["ask", str(home / "images" / "val_0.png"), *QUESTIONS, "--model", str(home / "run" / "best")]
        answers = json.loads(succeed([*ask, "--top-k", "3", "--json"]).output)
        (home / "answers.json").write_text(json.dumps(answers, indent=1))
        (home / "options.json").write_text(json.dumps([word for word in command if "=" in word], indent=1))
        for needless in (".lock", "curves.png"):
            (home / "run" / needless).unlink(missing_ok=True)
        shutil.rmtree(home / "run" / "last")  # after one epoch, it is the same as best/
        copy_with_paths(home, target, home, "<fixture>")
    print(target)


if __name__ == "__main__":
    main()
