import hashlib
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pooch
import pytest

from mbgpy import InputError, write_raster, write_table
from mbgpy.datasets import benin, load_benin, load_example


@pytest.fixture
def origin(tmp_path, monkeypatch):
    """A local server of simulated files under Benin's names, and an empty cache."""
    folder, example = tmp_path / "origin", load_example()
    for name in benin.SHA256:
        if name.endswith(".tif"):
            write_raster(example.population, folder / name)
        else:
            write_table(example.outcomes if name.endswith(".csv") else example.polygons, folder / name)
    digests = {file.name: hashlib.sha256(file.read_bytes()).hexdigest() for file in folder.iterdir()}
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        monkeypatch.setattr(benin, "ORIGIN", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setattr(benin, "SHA256", digests)
        monkeypatch.setattr(pooch, "os_cache", lambda name: tmp_path / "cache")
        monkeypatch.delenv("MBGPY_DATA_DIR", raising=False)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield folder
        server.shutdown()


def test_files_are_downloaded_once(origin):
    assert len(load_benin().outcomes) == 300
    for file in origin.iterdir():
        file.unlink()
    assert len(load_benin().outcomes) == 300


def test_a_changed_file_is_refused_and_not_cached(origin):
    (origin / "evi.tif").write_bytes(b"something else")
    with pytest.raises(InputError, match=r"evi\.tif: SHA256"):
        load_benin()
    assert not list((origin.parent / "cache").rglob("evi.tif"))


def test_a_failed_download_names_the_way_round(origin):
    (origin / "evi.tif").unlink()
    with pytest.raises(InputError, match="set MBGPY_DATA_DIR"):
        load_benin()


def test_an_incomplete_local_folder_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("MBGPY_DATA_DIR", str(tmp_path))
    with pytest.raises(InputError, match=r"lacks child_stunting\.csv"):
        load_benin()


def test_the_real_files_match_their_checksums_and_rs_grid(data_dir):
    assert {name: pooch.file_hash(data_dir / "benin" / name) for name in benin.SHA256} == benin.SHA256
    data = load_benin()
    assert list(map(len, (data.outcomes, data.communes, data.departments, data.country))) == [505, 77, 12, 1]
    id_raster = data.runner_arguments()["id_raster"]
    assert (id_raster.shape, id_raster.count()) == ((149, 75), 5738)
