"""The benchmarks' code runs on tiny weights. No test here depends on how long anything takes."""

import json
import shutil
import sys
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import pytest
from tiny import IMAGE_SIZE, PATCH_SIZE

pytest_plugins = ["user_fixtures"]
FOLDER = Path(__file__).parents[1] / "benchmarks"


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    yield import_module
    for path in FOLDER.glob("*.py"):
        sys.modules.pop(path.stem, None)


@pytest.fixture
def bench(script, monkeypatch, tmp_path, tiny_blip, tiny_smolvlm):
    """Runs the command with its jobs in this process, and returns what it saved. `failing` ones fail."""
    run, workload = script("run"), script("workload")
    tiny = replace(workload.SCALES["small"], images=2, peer_questions=2, batches=(1, 2))
    monkeypatch.setitem(workload.SCALES, "small", replace(tiny, adapter_questions=16, default_questions=32))
    monkeypatch.delenv("HYBRIDPROMPT_DATA", raising=False)
    monkeypatch.setattr(shutil, "which", lambda program: None if program == "llama-server" else program)

    def main(*rows, failing=(), flags=(), blip=tiny_blip, smolvlm=tiny_smolvlm):
        def launch(python, name, job):
            if name in failing or job.get("peer") in failing:
                raise run.JobError("no such library")
            return script(Path(name).stem).TASKS[job["task"]](json.loads(json.dumps(job, default=str)))

        monkeypatch.setattr(run, "launch", launch)
        options = ["--scale", "small", "--blip", blip, "--smolvlm", smolvlm, "-o", tmp_path / "bench.json"]
        words = [*map(str, options), *flags, "--only", *(rows or run.ROWS)]
        if failing:
            with pytest.raises(SystemExit, match="Failed"):
                run.main(words)
        else:
            run.main(words)
        return json.loads((tmp_path / "bench.json").read_text())["results"]

    return main


def test_our_side_of_every_row_runs_though_the_peers_fail(script, bench, tmp_path):
    results = bench(failing=["peers.py"])
    for target in script("report").TARGETS.values():
        assert results[target.ours]["timings"][target.workload]["questions"] > 0, results[target.ours]
    assert len(results["ensemble"]["timings"]["five"]["answers"]) == 10
    assert len(results["encoders"]["rates"]) == 2
    assert "peft did not run: no such library" in (tmp_path / "bench.md").read_text()


def test_int8_gets_rows_of_its_own(bench, tmp_path):
    results = bench("blip-one", "adapters", failing=["peers.py"], flags=["--int8"])
    assert results["base in int8"]["timings"]["one"]["setting"] == "int8"
    assert results["base"]["timings"]["one"]["setting"] != "int8"
    assert "three epochs in int8" in (tmp_path / "bench.md").read_text()


def test_transformers_and_peft_run(bench, tmp_path, tiny_blip, tiny_smolvlm):
    pytest.importorskip("peft")
    transformers = pytest.importorskip("transformers", "5")
    blip, smolvlm = shutil.copytree(tiny_blip, tmp_path / "b"), shutil.copytree(tiny_smolvlm, tmp_path / "s")
    transformers.Idefics3Processor(
        transformers.Idefics3ImageProcessor(max_image_size={"longest_edge": IMAGE_SIZE}),
        transformers.AutoTokenizer.from_pretrained(smolvlm, pad_token="<|im_start|>"),
        image_seq_len=(IMAGE_SIZE // PATCH_SIZE // 2) ** 2,
        chat_template="User:<image>{{ messages[0].content[1].text }}<end_of_utterance>\nAssistant:",
    ).save_pretrained(smolvlm)
    images = transformers.BlipImageProcessor(size={"height": IMAGE_SIZE, "width": IMAGE_SIZE})
    transformers.BlipProcessor(images, transformers.BertTokenizer.from_pretrained(blip)).save_pretrained(blip)
    config = json.loads((blip / "config.json").read_text())
    config["text_config"] |= {"bos_token_id": config["text_config"]["vocab_size"] - 2, "sep_token_id": 3}
    (blip / "config.json").write_text(json.dumps(config))

    rows = "latency", "float32", "receipts", "adapters", "blip-one"
    results = bench(*rows, failing=["job.py", "LavisBlip"], blip=blip, smolvlm=smolvlm)
    assert len(results["transformers"]["trials"]) == 4
    assert results["transformers"]["timings"]["latency"]["setting"].endswith("batch 1")
    assert results["transformers, float32"]["timings"]["five"]["setting"].startswith("float32")
    assert len(results["transformers, tiles"]["timings"]["receipts"]["answers"]) == 5
    assert results["peft"]["timings"]["training"]["questions"] == 2
    assert len(results["transformers BLIP"]["timings"]["one"]["answers"]) == 2


def test_lavis_runs(bench):
    pytest.importorskip("lavis")
    results = bench("blip-five", failing=["Blip"])
    assert len(results["LAVIS"]["timings"]["five"]["answers"]) == 2


def test_a_target_is_judged_against_the_best_peer(script):
    def result(seconds, *answers):
        timing = {"seconds": seconds, "answers": answers, "memory": 1, "questions": 2, "setting": ""}
        return {"timings": {"one": timing, "five": timing}}

    results = {
        "base": result(0.1, "red", "2"),
        "transformers BLIP": result(2),
        "LAVIS": result(0.3, " Red.", "3"),
    }
    lines = script("report").markdown(results, ["blip-one", "blip-five", "five"], []).splitlines()
    assert [[cell.strip() for cell in line.split("|")[3:7]] for line in lines[2:5]] == [
        ["0.300 s (LAVIS)", "3.00x", "2.5x, met", "1 of 2"],
        ["0.300 s (LAVIS)", "3.00x", "10x, missed", "1 of 2"],
        ["", "not measured", "8x", ""],
    ]


def test_a_job_has_a_process_of_its_own(script):
    measure = script("measure")
    job = {"task": "measure", "case": "read .jsonl", "size": 10}
    assert measure.launch(sys.executable, "scaling.py", job).keys() == {"seconds", "memory"}
    with pytest.raises(measure.JobError, match="no such case"):
        measure.launch(sys.executable, "scaling.py", {**job, "case": "no such case"})


@pytest.mark.parametrize("suffix", [".csv", ".json", ".xlsx", ".parquet"])
def test_every_reader_gets_the_same_rows(script, tmp_path, suffix):
    def rows(suffix):
        return [(r.question, r.answers) for r in script("scaling").read(tmp_path, 20, suffix)()]

    assert rows(suffix) == rows(".jsonl")
    assert len(rows(suffix)[0][1]) == 10


@pytest.mark.parametrize(
    ("case", "written"),
    [
        ("predict, smolvlm", "answers.json"),
        ("predict, a folder", "answers.csv"),
        ("evaluate --report", "report.html"),
        ("vote", "votes.json"),
    ],
)
def test_scaling_jobs_write_their_output(script, tiny_defaults, tmp_path, case, written):
    script("scaling").CASES[case][0](tmp_path, 2)()
    assert (tmp_path / written).stat().st_size
