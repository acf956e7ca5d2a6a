"""Every Python example in the README and the manual, and every notebook, run from top to bottom."""

import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

pytestmark = pytest.mark.manual

ROOT = Path(__file__).parents[2]
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if "```python" in page.read_text("utf-8")
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "example"}
    for number, block in enumerate(
        re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.M | re.S), 1
    ):
        exec(compile(block, f"{page.name}, example {number}", "exec"), namespace)
    plt.close("all")


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.name)
def test_notebook(path, data_dir, tmp_path, monkeypatch):
    import nbclient
    import nbformat

    def count_plots(notebook):
        return sum(
            "image/png" in output.get("data", {})
            for cell in notebook.cells
            for output in cell.get("outputs", [])
        )

    monkeypatch.setenv("MBGPY_DATA_DIR", str(data_dir))
    monkeypatch.delenv("MPLBACKEND")
    notebook = nbformat.read(path, as_version=4)
    stored = count_plots(notebook)
    nbclient.execute(notebook, cwd=str(tmp_path), timeout=600)
    assert count_plots(notebook) == stored > 0
