"""Give a model rows from memory under a name."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from streamreg.api.first_pass import keeping_errors
from streamreg.api.options import open_runner
from streamreg.design.binding import BoundDesign, IncompatibleDesigns, common_design
from streamreg.design.compatibility import Feature, model_features, require_compatible
from streamreg.errors import StreamregError
from streamreg.model.changes import Changes
from streamreg.model.committing import bind_more, commit, job_for
from streamreg.sources import file_paths
from streamreg.statistics.state import State
from streamreg.store.database import busy
from streamreg.store.ledger import Ledger, write_lock
from streamreg.store.records import Part, new_id


def update_rows(path: Path, data: Any, name: str, options: Mapping[str, Any]) -> Changes:
    """Others may change the model while the rows are read, since these depend on no other part."""
    runner = open_runner(data, options)
    if paths := file_paths(runner.source):
        raise StreamregError(
            f"A name is for rows from memory, but {paths[0]} is a file. Add files without a name."
        )
    before = Ledger.load_for_name(path, name)
    require_compatible(model_features(before.head.definition), Feature.NAMED_ROWS)
    bound = bind_more(before, _others(before, name), runner)
    job = job_for(before, _others(before, name), bound.design)
    if job.keeps or not before.has_rows(before.parts):  # Refuse before a stream is used up.
        job = keeping_errors(bound.design, before.head.method, f"{name!r} comes from memory")
    state = runner.run(job)
    part = Part(new_id(), name, state.nobs)
    with write_lock(path):
        ledger = Ledger.load_for_name(path, name)
        others = _others(ledger, name)
        if ledger.head.revision != before.head.revision:
            bound = _reconciled(ledger, others, bound, state)
        is_new = len(others) == len(ledger.parts)
        changes = Changes(added=[name]) if is_new else Changes(replaced=[name])
        return commit(ledger, ledger.head, bound, [*others, part], {part.id: state}, changes, {})


def _others(ledger: Ledger, name: str) -> list[Part]:
    return [part for part in ledger.parts if part.origin != name]


def _reconciled(
    ledger: Ledger, others: list[Part], bound: BoundDesign, state: State
) -> BoundDesign:
    """The design of a model that changed while `state` was found under `bound`."""
    if ledger.head.definition.difference(bound.design.definition):  # It was replaced.
        raise busy(ledger.path)
    if not (ledger.bound and ledger.has_rows(others)):
        return bound
    if ledger.bound.design.learned != bound.design.learned:
        raise busy(ledger.path)
    try:
        return common_design([(ledger.bound, True), (bound, state.nobs > 0)], ())
    except IncompatibleDesigns:
        raise busy(ledger.path) from None
