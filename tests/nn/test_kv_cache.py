import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from lavis_hybridprompt.nn import kv_cache
from lavis_hybridprompt.nn.kv_cache import ROOT, TokenTree

TRUNK = (0, 1, 2)
VECTORS = torch.randn(4, 4, 8, generator=torch.Generator().manual_seed(0))
calls = st.lists(
    st.lists(
        st.tuples(st.integers(0, 2), st.lists(st.integers(0, 3), min_size=1, max_size=5)),
        min_size=1,
        max_size=5,
    ),
    min_size=1,
    max_size=3,
)


def projections(tokens, positions, vectors=VECTORS):
    """Four heads of queries, and two of keys and of values."""
    x = vectors[list(tokens)] + torch.tensor(list(positions)).sin()[:, None, None]
    return x, x[:, :2].flip(-1), x[:, 2:].cos()


def plain_attention(tokens, vectors=VECTORS):
    queries, keys, values = projections(tokens, range(len(tokens)), vectors)
    weights = (torch.einsum("hd,shd->hs", queries[-1], keys.repeat_interleave(2, 1)) / 8**0.5).softmax(-1)
    return torch.einsum("hs,shd->hd", weights, values.repeat_interleave(2, 1))


@pytest.mark.parametrize("path", ["attend_run_by_run", "attend_padded"])
@pytest.mark.parametrize("small_passes", [False, True])
@settings(derandomize=True, deadline=None, max_examples=25)
@given(calls)
def test_each_node_is_read_once_and_attends_to_its_own_path(path, small_passes, calls):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kv_cache._Runs, "attend", getattr(kv_cache._Runs, path))
        if small_passes:
            patch.setattr(kv_cache, "_LONGEST_RUN", 2)
            patch.setattr(kv_cache, "_TOKENS_PER_PASS", 3)
        tree, results, read = TokenTree(cached=True), {}, 0
        trunk = tree.extend(ROOT, TRUNK, "image")[-1]
        for call in calls:
            paths = [tree.extend(trunk, tokens, question) for question, tokens in call]
            for nodes in tree.unread({node for path in paths for node in path}):
                queries, keys, values = projections(nodes.tokens, nodes.positions)
                wanted = queries[list(nodes.outputs.values())]
                outputs = nodes.at(0, outputs_only=True).attend(wanted, keys, values)
                results.update(zip(nodes.outputs, outputs, strict=True))
                read += len(nodes.tokens)
            for (_, tokens), nodes in zip(call, paths, strict=True):
                torch.testing.assert_close(results[nodes[-1]], plain_attention((*TRUNK, *tokens)))
    distinct = {(q, *tokens[: end + 1]) for call in calls for q, tokens in call for end in range(len(tokens))}
    assert read == len(TRUNK) + len(distinct)


@pytest.mark.parametrize("path", ["attend_run_by_run", "attend_padded"])
@pytest.mark.parametrize("longest_run", [2, 512])
def test_gradients_behind_stored_prefixes_are_those_of_plain_attention(path, longest_run, monkeypatch):
    monkeypatch.setattr(kv_cache._Runs, "attend", getattr(kv_cache._Runs, path))
    monkeypatch.setattr(kv_cache, "_LONGEST_RUN", longest_run)
    trunks, questions = [TRUNK, (3, 3)], [(1, (0, 1, 3)), (0, (2,)), (1, (2, 2, 0, 1, 1))]
    stored = [torch.stack(projections(t, range(len(t)))[1:]).transpose(1, 2)[None] for t in trunks]
    vectors = VECTORS.clone().requires_grad_()
    tree = TokenTree(stored, cached=False)
    ends = {tree.extend(tree.prefix_ends[image], own, row)[-1] for row, (image, own) in enumerate(questions)}
    (nodes,) = tree.unread(ends)
    read = nodes.at(0).attend(*projections(nodes.tokens, nodes.positions, vectors))
    found = read[list(nodes.outputs.values())]

    # The prefixes' tokens read a copy of the vectors, through which no gradient passes.
    both = torch.cat([VECTORS, vectors])
    paths = [(*trunks[image], *(len(VECTORS) + token for token in own)) for image, own in questions]
    expected = torch.stack([plain_attention(tokens, both) for tokens in paths])
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(x.square().sum(), vectors) for x in (found, expected)))
