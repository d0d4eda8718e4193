"""A fit's absorbed effects, as a folder of Parquet files."""

import os
from pathlib import Path
from urllib.parse import quote

import pyarrow as pa
import pyarrow.parquet as pq

from streamreg.api.staging import require_room, staged
from streamreg.design.compatibility import Feature, Features
from streamreg.design.terms import term_name
from streamreg.errors import StreamregError
from streamreg.estimation.effects import NO_EFFECTS
from streamreg.estimation.estimate import Coefficients

_FILE = "fixef-{}.parquet"


def require_fixef(features: Features, out: str | os.PathLike[str], overwrite: bool) -> None:
    """Refuse before a fit what `write_fixef` would refuse after it."""
    if Feature.EFFECTS not in features:
        raise StreamregError(NO_EFFECTS)
    require_room(out, overwrite, _holds_effects)


def write_fixef(fit: Coefficients, out: str | os.PathLike[str], overwrite: bool) -> None:
    values = fit.effects.by_level(fit.residual)
    sets = fit.effects.connected_sets() if len(fit.effects.terms) > 1 else {}
    with staged(out, overwrite, _holds_effects) as folder:
        folder.mkdir()
        for name in fit.effects.names:
            stem = name.replace(":", "^")  # A colon cannot be in a file's name on Windows.
            table = values[name].to_frame(f"{stem}_effect")
            for slope in fit.effects.slopes:
                if term_name(slope.effect) == name:
                    table[f"{stem}_slope_{slope.variable.name}"] = values[slope.name].to_numpy()
            if name in sets:
                table[f"{stem}_set"] = sets[name].to_numpy()
            with (folder / _FILE.format(quote(stem, safe="^"))).open("xb") as file:
                pq.write_table(
                    pa.Table.from_pandas(table.reset_index(), preserve_index=False), file
                )


def _holds_effects(path: Path) -> bool:
    return path.is_dir() and all(entry.match(_FILE.format("*")) for entry in path.iterdir())
