"""run.json: what a folder of results was made from, and so whether a batch may reuse it."""

import glob
import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd

from mbgpy.runner import ModelRunner
from mbgpy.storage.container import Archive
from mbgpy.storage.inputs import put_inputs, put_shapes
from mbgpy.storage.settings import describe_settings
from mbgpy.storage.tables import put_table
from mbgpy.workflow.study import Study

RECORD = "run.json"

_USED_BY = {
    "run": {"title", "prediction", "answers", "output"},
    "compare": {"title", "prediction", "comparison", "output"},
}
_WITHOUT_EFFECT = {"n_jobs": None, "verbose": None}


def describe_task(command: str, study: Study, runners: Mapping[str, ModelRunner]) -> dict[str, Any]:
    """The record of these models, with a `key` that changes whenever their results could.

    The key is of the values as read, so it also sees a change in a side file, such as a CRS.
    """
    config = study.config
    options = json.loads(config.model_dump_json(include=_USED_BY[command]))
    models = {
        name: {"settings": describe_settings(runner.settings), "checksums": dict(runner.inputs.checksums)}
        for name, runner in runners.items()
    }
    record = {"command": command, "mbgpy_version": version("mbgpy"), "options": options, "models": models}
    parts: list[Any] = [command, record["mbgpy_version"], options]
    for name, runner in runners.items():
        # A seed that was drawn, not given, is as good as any other.
        seed = {"seed": (config.models.get(name) or config.model).seed}
        put_inputs(archive := Archive(), replace(runner.inputs, problems=()))
        parts += [name, describe_settings(runner.settings) | _WITHOUT_EFFECT | seed, archive.digest()]
    if study.polygons is not None:
        polygons, archive = study.polygons, Archive({"crs": str(study.polygons.crs)})
        put_shapes(archive, "shapes", polygons.geometry.to_numpy())
        put_table(archive, "columns", pd.DataFrame(polygons.drop(columns=polygons.active_geometry_name)))
        parts.append(archive.digest())
    for path in config.answer_files if command == "run" else ():
        namesakes = [path, *path.parent.glob(f"{glob.escape(path.stem)}.*"), *path.rglob("*")]
        parts.append(_checksums(namesakes, path.parent))
    return record | {"key": hashlib.sha256(json.dumps(parts).encode()).hexdigest()}


def write_record(record: dict[str, Any], warnings: list[str], folder: Path) -> None:
    """Put the record in a finished draft folder, with the checksum of each file there."""
    record = record | {"warnings": warnings, "files": _checksums(folder.rglob("*"), folder)}
    (folder / RECORD).write_text(json.dumps(record, indent=1) + "\n", encoding="utf-8")


def read_record(path: Path) -> dict[str, Any]:
    """A JSON record; empty if it is missing or unreadable."""
    try:
        record = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}
    return record if isinstance(record, dict) else {}


def find_untouched(record: dict[str, Any], folder: Path) -> list[Path]:
    """The files in a folder that are still as its record says they were written."""
    written = record.get("files", {})
    listed = [path for path in folder.rglob("*") if path.relative_to(folder).as_posix() in written]
    return [folder / name for name, digest in _checksums(listed, folder).items() if digest == written[name]]


def _checksums(paths: Iterable[Path], folder: Path) -> dict[str, str]:
    digests = {}
    for path in sorted(filter(Path.is_file, paths)):
        with path.open("rb") as stream:
            digests[path.relative_to(folder).as_posix()] = hashlib.file_digest(stream, "sha256").hexdigest()
    return digests
