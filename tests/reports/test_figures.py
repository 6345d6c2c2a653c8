import pytest

from lavis_hybridprompt.reports.figures import png_figure


def test_a_failed_plot_leaves_the_old_one(tmp_path):
    path = tmp_path / "plot.png"
    path.write_bytes(b"old")
    with pytest.raises(ValueError, match="nonsense"), png_figure(path, 1, 1) as figure:
        figure.text(0, 0, r"$\nonsense$", parse_math=True)
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == b"old"
