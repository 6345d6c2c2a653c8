import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from small_models import as_if_trained, ask, assert_same_ranking, losses_of, rank, trainable

from lavis_hybridprompt.nn.attention import AttentionLayout

lengths = st.lists(st.integers(1, 5), min_size=1, max_size=4)


@st.composite
def layouts(draw):
    query_lengths, key_lengths = draw(lengths), draw(lengths)
    runs = [draw(st.integers(0, len(key_lengths) - 1)) for _ in query_lengths]
    masks = None
    if draw(st.booleans()):
        generator = torch.Generator().manual_seed(draw(st.integers(0, 99)))
        noise = [
            torch.rand(n, key_lengths[r], generator=generator)
            for n, r in zip(query_lengths, runs, strict=True)
        ]
        masks = [values >= values.mean(1, keepdim=True) for values in noise]
    return AttentionLayout(query_lengths, key_lengths, runs, masks)


def inputs_for(layout):
    generator = torch.Generator().manual_seed(0)
    rows = (sum(layout.query_lengths), sum(layout.key_lengths), sum(layout.key_lengths))
    return [torch.randn(count, 2, 4, generator=generator, requires_grad=True) for count in rows]


def plain_attention(layout, queries, keys, values):
    """One mask over the whole packed batch."""
    allowed = torch.zeros(len(queries), len(keys), dtype=torch.bool)
    for index, (rows, run) in enumerate(
        zip(allowed.split(layout.query_lengths), layout.key_runs, strict=True)
    ):
        rows.split(layout.key_lengths, 1)[run][:] = layout.masks[index] if layout.masks else True
    weights = (torch.einsum("thd,shd->hts", queries, keys) / 2).masked_fill(~allowed, -torch.inf).softmax(-1)
    return torch.einsum("hts,shd->thd", weights, values)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(layouts())
@example(AttentionLayout.within([130] * 3))
@example(AttentionLayout([130] * 3, [130] * 3, [2, 0, 0]))
def test_both_paths_equal_plain_attention_with_gradients(layout):
    inputs, results = inputs_for(layout), []
    for attend in (plain_attention, AttentionLayout.attend_run_by_run, AttentionLayout.attend_padded):
        output = attend(layout, *inputs)
        results.append((output, *torch.autograd.grad(output.sin().sum(), inputs)))
    torch.testing.assert_close(results[1], results[0])
    torch.testing.assert_close(results[2], results[0])


@settings(derandomize=True, deadline=None, max_examples=20)
@given(layouts())
def test_bfloat16_and_recording_change_nothing_but_rounding(layout):
    inputs = inputs_for(layout)
    expected = plain_attention(layout, *inputs)
    halved = layout.attend(*(part.bfloat16() for part in inputs))
    torch.testing.assert_close(halved.float(), expected, atol=0.05, rtol=0)
    layout.recorded = []
    torch.testing.assert_close(layout.attend(*inputs), expected)
    torch.testing.assert_close(torch.cat([w.sum(1) for w in layout.recorded]), torch.ones(len(expected)))


@pytest.mark.parametrize("kind", ["blip", "albef", "regions", "tcf", "blip_vqa"])
def test_a_model_trains_and_answers_alike_on_the_accelerators_path(build, monkeypatch, kind):
    model = as_if_trained(build(kind))

    def results():
        total = sum(losses_of(model).values())
        return rank(model, ask(model), 3), torch.autograd.grad(total, list(trainable(model).values()))

    rankings, gradients = results()
    monkeypatch.setattr(AttentionLayout, "attend", AttentionLayout.attend_padded)
    padded_rankings, padded_gradients = results()
    torch.testing.assert_close(padded_gradients, gradients, atol=1e-3, rtol=1e-3)
    for padded, ranking in zip(padded_rankings, rankings, strict=True):
        assert_same_ranking(padded, ranking, 1e-4)
