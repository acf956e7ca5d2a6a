"""Tables with their types intact: netCDF has none for missing integers, categories or dates."""

import json
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from mbgpy.storage.container import Archive

_OBJECTS_THAT_ARROW_KEEPS = ("date", "time", "bytes", "decimal")


def put_table(archive: Archive, name: str, table: pd.DataFrame) -> None:
    """Store the columns, without the index, as an Arrow IPC stream. Those that Arrow would alter are JSON."""
    typed, loose = pd.DataFrame(index=pd.RangeIndex(len(table))), {}
    for position, (_, column) in enumerate(table.items()):
        if _fits_arrow(column):
            typed[str(position)] = column.array
        else:
            loose[str(position)] = column.tolist()
    extras = json.dumps({"columns": list(table.columns), "loose": loose}, default=to_plain)
    typed.columns = typed.columns.astype(str)
    arrow, sink = pa.Table.from_pandas(typed), pa.BufferOutputStream()
    arrow = arrow.combine_chunks().replace_schema_metadata(arrow.schema.metadata | {b"mbgpy": extras})
    with pa.ipc.new_stream(sink, arrow.schema) as writer:
        writer.write_table(arrow)
    archive.put_bytes(name, sink.getvalue().to_pybytes())


def get_table(archive: Archive, name: str) -> pd.DataFrame:
    """The table that `put_table` stored."""
    arrow = pa.ipc.open_stream(archive[name].tobytes()).read_all()
    extras = json.loads(arrow.schema.metadata[b"mbgpy"])
    columns = dict(arrow.to_pandas().items())
    columns |= {position: pd.Series(values, dtype=object) for position, values in extras["loose"].items()}
    table = pd.DataFrame({position: columns[position] for position in sorted(columns, key=int)})
    return table.set_axis(extras["columns"], axis="columns")


def to_plain(value: Any) -> Any:
    """What JSON holds in place of a value that it has no type for; in the last resort, its text."""
    if isinstance(value, pd.DataFrame):
        return value.to_dict("list")
    if isinstance(value, np.generic | np.ndarray | pd.Series | range):
        return np.asarray(value).tolist()
    return None if value is pd.NA or value is pd.NaT else str(value)


def _fits_arrow(column: pd.Series) -> bool:
    if column.dtype.name == "geometry":
        return False
    if column.dtype == object and pd.api.types.infer_dtype(column) not in _OBJECTS_THAT_ARROW_KEEPS:
        return False
    try:
        pa.array(column)
    except (pa.ArrowException, TypeError):
        return False
    return True
