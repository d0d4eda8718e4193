"""Deletion vectors, which deltalake reads but does not write. See Delta's PROTOCOL.md."""

import json
import struct
import zlib

from pyroaring import BitMap

_MAGIC = 1681511377


def delete_rows(folder, path, positions, operation="DELETE", new_file=None):
    """Commit a vector for a file. An UPDATE also adds a file of the changed rows."""
    commits = sorted((folder / "_delta_log").glob("*.json"))
    actions = [json.loads(line) for commit in commits for line in commit.read_text().splitlines()]
    *_, old = (x["add"] for x in actions if "add" in x and path.endswith(x["add"]["path"]))
    bitmap = struct.pack("<IQI", _MAGIC, 1, 0) + BitMap(positions).serialize()
    stored = folder / f"deletion_vector_{len(commits)}.bin"
    stored.write_bytes(
        struct.pack(f">BI{len(bitmap)}sI", 1, len(bitmap), bitmap, zlib.crc32(bitmap))
    )
    vector = {"storageType": "p", "pathOrInlineDv": stored.as_uri(), "offset": 1}
    vector |= {"sizeInBytes": len(bitmap), "cardinality": len(positions)}
    features = ["deletionVectors"]
    protocol = {"minReaderVersion": 3, "minWriterVersion": 7}
    commit = [
        {"commitInfo": {"operation": operation}},
        {"protocol": protocol | {"readerFeatures": features, "writerFeatures": features}},
        {"remove": old | {"deletionTimestamp": 0}},
        {"add": old | {"deletionVector": vector}},
    ]
    if new_file:
        added = {"path": new_file.name, "size": new_file.stat().st_size, "stats": None}
        commit.append({"add": old | added | {"deletionVector": None}})
    (folder / f"_delta_log/{len(commits):020}.json").write_text("\n".join(map(json.dumps, commit)))
