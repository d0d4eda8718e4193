"""``streamreg fit``"""

from argparse import Namespace

from streamreg.cli import arguments
from streamreg.cli.output import add_output, asks_for_groups, check_output, show
from streamreg.errors import StreamregError


def register(commands: arguments.Commands) -> None:
    parser = commands.add_parser(
        "fit",
        help="fit a model to data",
        description="Fit least squares in one pass over the data, or with --family a GLM in a few.",
        epilog="example: streamreg fit 'tip ~ fare + C(vendor)' trips/",
    )
    arguments.add_model(parser)
    parser.add_argument("--save", metavar="MODEL", help="keep the model in a file, to update later")
    parser.add_argument(
        "--singletons", choices=("keep", "drop"), help="rows that are alone in an absorbed level"
    )
    arguments.add_family(parser)
    arguments.add_recency(parser)
    arguments.add_covariance(parser)
    add_output(parser)
    arguments.add_running(parser)
    parser.set_defaults(run=_fit)


def _fit(args: Namespace) -> None:
    from streamreg.api.fitting import any_call
    from streamreg.api.options import GLMOptions
    from streamreg.design.compatibility import Feature
    from streamreg.design.definition import DefinitionOptions, define

    formula, data = arguments.formula_and_data(args)
    if args.overwrite and args.save is None and args.fixef is None:
        raise StreamregError("--overwrite applies to --save and --fixef. Add one, or drop it.")
    definition = define(formula, **arguments.given(args, DefinitionOptions))
    if args.save is None and (args.window or args.half_life):
        raise StreamregError("--window and --half-life are for saved models. Add --save.")
    check_output(definition, args, asks_for_groups(definition, args))
    if args.save is not None:
        from streamreg.cli.saved import fit_and_save

        show(fit_and_save(formula, data, args), args)
    else:
        uses = (Feature.GROUPS,) if args.by else ()
        show(any_call(formula, data, arguments.given(args, GLMOptions), *uses), args)
