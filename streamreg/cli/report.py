"""``streamreg report``"""

from argparse import Namespace

from streamreg.cli import arguments
from streamreg.errors import StreamregError, printable


def register(commands: arguments.Commands) -> None:
    parser = commands.add_parser(
        "report",
        help="write an HTML page about a model",
        usage="%(prog)s MODEL --out FILE [options]\n"
        "       %(prog)s FORMULA DATA... --out FILE [options]",
        description="Write one self-contained page about a saved model, or about a new fit.",
        epilog="example: streamreg report tips.streamreg --out report.html",
    )
    arguments.add_model(parser)
    arguments.add_out(parser, "FILE")
    arguments.add_submodel(parser)
    arguments.add_family(parser)
    arguments.add_recency(parser)
    arguments.add_covariance(parser)
    arguments.add_running(parser)
    parser.set_defaults(run=_report)


def _report(args: Namespace) -> None:
    from streamreg.api.fitting import any_call
    from streamreg.api.incremental import SolveOptions
    from streamreg.api.options import GLMOptions
    from streamreg.api.result import result_of
    from streamreg.design.compatibility import Feature
    from streamreg.design.definition import DefinitionOptions
    from streamreg.model import Model

    if args.by:
        raise StreamregError("A report is of one fit. Choose a group with --filter, not --by.")
    if args.formula is None and args.target is None:
        if fixed := arguments.given(args, DefinitionOptions).keys() - SolveOptions.__annotations__:
            raise StreamregError(f"A saved model's {min(fixed)} is fixed. Leave that option out.")
        model = Model.open(args.data[0])
        result = model.result(args.submodel, **arguments.given(args, SolveOptions))
        result.report(args.out, args.overwrite, () if args.submodel else model.history())
    else:
        options = arguments.given(args, GLMOptions)
        uses = () if args.submodel else (Feature.ONE_RESULT,)
        statistics = any_call(*arguments.formula_and_data(args), options, *uses)
        result_of(statistics, args.submodel, {}).report(args.out, args.overwrite)
    print(f"Wrote {printable(args.out)}")
