"""A model's design, from its definition and its binding."""

from dataclasses import replace

from streamreg.design.binding import BoundDesign
from streamreg.design.definition import Definition
from streamreg.design.design import Design
from streamreg.design.formula import Names, parse_formula
from streamreg.design.kinds import Kind
from streamreg.design.transforms.learned import Learned
from streamreg.design.transforms.splines import Knots
from streamreg.errors import StreamregError
from streamreg.store.codec import Damaged, require
from streamreg.store.records import Binding


def design_of(definition: Definition, binding: Binding) -> Design:
    """The design again, provided that this release lays its statistics out the same way."""
    names = Names(dict.fromkeys(binding.columns), binding.dot, binding.source)
    try:
        formula = parse_formula(definition.formula, names)
        design = Design(definition, formula, binding.kinds, names, binding.strict)
        used = {*design.required, *(design.filter.columns if design.filter else ())}
        sound = used == binding.kinds.keys() >= set(binding.keys)
        require(sound, "its columns are not its formula's")
        for kind in binding.kinds.values():
            _check_zone(kind)
        design.check()
        if design.uses:
            design = replace(design, learned=_learned(design, binding))
        same = Binding.of(BoundDesign(design, binding.keys)) == binding
    except StreamregError as error:
        raise Damaged(f"its definition is refused: {str(error).rstrip('.')}") from None
    require(same, "its statistics are not laid out as this release lays out its formula")
    return design


def _learned(design: Design, binding: Binding) -> Learned:
    subjects = [use.subject for use in design.following]
    splines = design.splines
    require(
        (len(subjects), len(splines)) == (len(binding.shifts), len(binding.knots))
        and all(map(Knots.suit, binding.knots, splines.values(), strict=True)),
        "what it has learned does not fit its formula",
    )
    shifts = dict(zip(subjects, binding.shifts, strict=True))
    return Learned(shifts, dict(zip(splines, binding.knots, strict=True)), is_growing=True)


def _check_zone(kind: Kind) -> None:
    if kind.zone is not None:
        import pyarrow as pa

        try:
            pa.scalar(0, kind.arrow_type).as_py()
        except ValueError, KeyError, OSError:
            raise Damaged(f"there is no time zone {kind.zone!r}") from None
