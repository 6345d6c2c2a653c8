"""The benchmark's results as Markdown tables."""

Results = dict[str, dict[str, float]]
PEERS = ("lavis_rank", "lavis_generate", "transformers")
OURS = ("zoo", "default", "template")


def _table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def tables(results: Results) -> str:
    def fastest(workload: str, precision: str = "float32") -> float:
        return min(results[f"answer {peer} {precision}"][workload] for peer in PEERS)

    def answering(peer: float, workload: str, precision: str = "auto") -> list[float]:
        return [peer / results[f"answer {name} {precision}"][workload] for name in OURS]

    rank, stock = results["answer lavis_rank float32"], results["train lavis float32"]
    trained, process = (
        [results[f"train {name} auto"] for name in OURS[1:]],
        results["process lavis"]["seconds"],
    )
    ratios = [
        ("5 questions an image, against LAVIS `rank`", 25, answering(rank["five"], "five")),
        ("5 questions an image, against the fastest peer", 8, answering(fastest("five"), "five")),
        ("The same, all in float32", 4, answering(fastest("five"), "five", "float32")),
        ("1 question an image", 3, answering(fastest("one"), "one")),
        ("Latency of one question", 3, answering(fastest("latency"), "latency")),
        (
            "Training all weights on five templates",
            2,
            [stock["seconds"] / results["train all_weights auto"]["seconds"]],
        ),
        ("Training (default / template)", 10, [stock["seconds"] / own["seconds"] for own in trained]),
        ("`ask`, whole process", 2, [process / results[f"process {name}"]["seconds"] for name in OURS]),
        ("Less memory, answering", 2, answering(rank["memory"], "memory")),
        (
            "Less memory, training (default / template)",
            2,
            [stock["memory"] / own["memory"] for own in trained],
        ),
    ]
    gains = [
        [name, f"{target}x", " / ".join(f"{value:.1f}x" for value in values)]
        for name, target, values in ratios
    ]
    answers, trainings = (
        [
            [*name.split()[1:], *(f"{values[key]:.3f}" for key in keys), f"{values['memory']:.1f}"]
            for name, values in results.items()
            if name.startswith(kind)
        ]
        for kind, keys in (("answer", ("five", "one", "latency")), ("train", ("seconds",)))
    )
    peak = results["peak matmul auto"]
    return "\n\n".join(
        [
            _table(["Workload", "Target", "Measured (zoo / default / template)"], gains),
            _table(
                ["Answering, s a question", "Precision", "5 an image", "1 an image", "Latency", "Peak GB"],
                answers,
            ),
            _table(["Training", "Precision", "s a question", "Peak GB"], trainings),
            "Whole process: "
            + ", ".join(f"{n} {results[f'process {n}']['seconds']:.1f} s" for n in (*OURS, "lavis")),
            f"The ViT runs at {peak['vit']:.0f} GFLOP/s, {peak['vit'] / peak['peak']:.0%} of the "
            f"{peak['peak']:.0f} that one large matrix product reaches on these {peak['threads']} threads.",
        ]
    )
