"""A comparison's scores and folds, kept so that a batch need not work them out again."""

from pathlib import Path

import numpy as np
import pandas as pd

from mbgpy.folds import Fold
from mbgpy.storage.container import Archive, read_archive, write_archive
from mbgpy.storage.tables import get_table, put_table


def write_scores(tables: dict[str, pd.DataFrame], folds: tuple[Fold, ...], path: Path) -> None:
    """Write tables, without their indexes, and the folds that they were scored on."""
    archive = Archive({"content": "comparison", "tables": list(tables)})
    for name, table in tables.items():
        put_table(archive, name, table)
    sizes = [(fold.label, fold.repeat, len(fold.train), len(fold.test)) for fold in folds]
    put_table(archive, "folds", pd.DataFrame(sizes, columns=["label", "repeat", "train", "test"]))
    for use in ("train", "test"):
        archive.put(f"{use}_rows", f"{use}_row", np.concatenate([getattr(fold, use) for fold in folds]))
    write_archive(archive, path, overwrite=False)


def read_scores(path: Path) -> tuple[dict[str, pd.DataFrame], tuple[Fold, ...]]:
    """The tables and folds that `write_scores` wrote."""
    archive = read_archive(path)
    folds = get_table(archive, "folds")
    train, test = (np.split(archive[f"{use}_rows"], folds[use].cumsum()[:-1]) for use in ("train", "test"))
    return (
        {name: get_table(archive, name) for name in archive.description["tables"]},
        tuple(map(Fold, folds["label"], train, test, folds["repeat"])),
    )
