"""``streamreg table``"""

from argparse import ArgumentTypeError, Namespace

from streamreg.cli import arguments
from streamreg.errors import StreamregError, printable


def register(commands: arguments.Commands) -> None:
    parser = commands.add_parser(
        "table",
        help="set saved models side by side, in LaTeX, HTML or Word",
        description="Write a regression table with a column for each response of each model.",
        epilog="example: streamreg table short.streamreg long.streamreg --out table.tex",
    )
    parser.add_argument("models", nargs="+", metavar="MODEL", help="saved models")
    parser.add_argument("--out", metavar="FILE", help=".tex, .html or .docx (default: print LaTeX)")
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier table there")
    parser.add_argument(
        "--submodel",
        metavar="FORMULA",
        action="append",
        help="a column for the fit of some of the terms; repeat it for more",
    )
    group = parser.add_argument_group("layout")
    group.add_argument("--keep", metavar="REGEX", action="append", help="coefficients to show")
    group.add_argument("--drop", metavar="REGEX", action="append", help="coefficients to hide")
    group.add_argument(
        "--label", metavar="NAME=TEXT", action="append", type=_label, help="rename a variable"
    )
    arguments.add_columns(group, "--model-stats", "the rows at the foot, such as N,r2,adj_r2")
    group.add_argument("--digits", metavar="N", type=int, choices=range(16), help="decimals (3)")
    group.add_argument("--caption", metavar="TEXT", help="the table's title")
    arguments.add_covariance(parser)
    arguments.add_running(parser)
    parser.set_defaults(run=_table)


def _label(text: str) -> tuple[str, str]:
    name, sign, label = text.partition("=")
    if not sign:
        raise ArgumentTypeError("expected a name and its label, such as 'educ=Years of school'")
    return name, label


def _table(args: Namespace) -> None:
    from streamreg.api.options import ResultOptions
    from streamreg.api.tables import require_table_file, table
    from streamreg.model import Model

    if args.out is not None:
        require_table_file(args.out, args.overwrite)
    elif args.overwrite:
        raise StreamregError("--overwrite applies to --out. Add that, or drop it.")
    fits = [
        fit
        for model in [Model.open(path) for path in args.models]
        for formula in args.submodel or [None]
        for fit in model.results(formula, **arguments.given(args, ResultOptions)).values()
    ]
    layout = {name: getattr(args, name) for name in ("keep", "drop", "model_stats", "caption")}
    layout["labels"] = dict(args.label or ())
    if args.digits is not None:
        layout["coef_fmt"] = f"b:.{args.digits}f* \n (se:.{args.digits}f)"
    laid_out = table(fits, args.out, args.overwrite, **layout)
    print(laid_out.make("tex") if args.out is None else f"Wrote {printable(args.out)}")
