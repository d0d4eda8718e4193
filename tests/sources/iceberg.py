"""Real Iceberg tables, in pyiceberg's SQLite catalog."""

import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg import manifest
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.typedef import Record


def create_table(folder, rows, partition_by=(), **properties):
    """A table of some rows, at ``folder/db/t``. Its catalog is beside it."""
    folder.mkdir(exist_ok=True)
    catalog = SqlCatalog("test", uri=f"sqlite:///{folder}/catalog.db", warehouse=folder.as_uri())
    catalog.create_namespace_if_not_exists("db")
    table = catalog.create_table("db.t", rows.schema, properties=properties)
    for name in partition_by:
        table.update_spec().add_identity(name).commit()
    table.append(rows)
    return table


def add_deletes(table, path, positions, content="POSITION_DELETES", file_format="PARQUET"):
    """Commit a delete file, as engines that merge on reading do. pyiceberg writes none itself."""
    (target,) = (task.file.file_path for task in table.scan().plan_files())
    pq.write_table(pa.table({"file_path": [target] * len(positions), "pos": positions}), path)
    add_file(table, path, len(positions), content, file_format)


def add_file(table, path, count, content, file_format):
    """List a file in a manifest as being of some content and format."""
    file = manifest.DataFile.from_args(
        content=manifest.DataFileContent[content],
        file_path=path.as_uri(),
        file_format=manifest.FileFormat[file_format],
        partition=Record(),
        record_count=count,
        file_size_in_bytes=path.stat().st_size,
    )
    file.spec_id = table.spec().spec_id
    with table.transaction() as change, change.update_snapshot().fast_append() as append:
        new_writer = append.new_manifest_writer

        def deletes_writer(spec):
            writer = new_writer(spec)
            writer.content = lambda: manifest.ManifestContent.DELETES
            return writer

        if content != "DATA":
            append.new_manifest_writer = deletes_writer
        append.append_data_file(file)
