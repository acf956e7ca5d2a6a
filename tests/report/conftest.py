import base64
import io
from html.parser import HTMLParser

import numpy as np
import pytest
from PIL import Image

import mbgpy

NAMES = ["<script>document.title='run'</script>", "=1+1", '"><img src=x onerror=alert(1)>', "Évora $x^2$"]


class Page(HTMLParser):
    """A written page's words, tags, maps and tables."""

    def __init__(self, path):
        super().__init__()
        self.words, self.tags, self.maps, self.tables = [], [], {}, {}
        self.rows, self.in_cell = [], False
        self.feed(path.read_text("utf-8"))
        self.text = " ".join("".join(self.words).split())

    def handle_starttag(self, tag, attrs):
        attrs = dict(attrs)
        self.tags.append((tag, attrs))
        if tag == "img":
            image = Image.open(io.BytesIO(base64.b64decode(attrs["src"].split(",")[1])))
            self.maps[attrs["alt"].removeprefix("Map: ")] = np.asarray(image)
        if attrs.get("role") == "region":
            self.rows = self.tables[attrs["aria-label"]] = []
        if tag == "tr":
            self.rows.append([])
        if tag in ("th", "td"):
            self.in_cell = attrs.get("class") != "bars"
            self.rows[-1] += [""] * self.in_cell

    def handle_endtag(self, tag):
        self.in_cell &= tag != "table"

    def handle_data(self, data):
        self.words.append(data)
        if self.in_cell and self.rows and self.rows[-1]:
            self.rows[-1][-1] += data.strip()

    def table(self, caption):
        headings, *rows = self.tables[caption]
        return {row[0]: dict(zip(headings, row, strict=True)) for row in rows}


@pytest.fixture
def write(tmp_path):
    def write_and_read(subject, writer=mbgpy.write_report, **options):
        writer(subject, tmp_path / "report.html", overwrite=True, **options)
        return Page(tmp_path / "report.html")

    return write_and_read


@pytest.fixture(scope="session")
def odd_names():
    return NAMES


@pytest.fixture(scope="session")
def country():
    data = mbgpy.datasets.simulate_country(cells=900, districts=40, clusters=150, seed=3)
    data.polygons.loc[data.polygons.index[: len(NAMES)], "district"] = NAMES
    return data


@pytest.fixture(scope="session")
def runner(country):
    fitted = mbgpy.ModelRunner(**country.runner_arguments(), seed=1, verbose=False)
    fitted.run_mbg_pipeline(200)
    return fitted


@pytest.fixture(scope="session")
def yearly():
    data = mbgpy.datasets.simulate_country(
        cells=300, districts=6, regions=2, clusters=150, years=[2018, 2020]
    )
    options = {"time_field": "year", "years": [2018, 2019, 2020, 2021], "seed": 1, "verbose": False}
    fitted = mbgpy.ModelRunner(**data.runner_arguments(), **options, mesh_max_edge=0.2)
    fitted.run_mbg_pipeline(100)
    return fitted
