"""A fit as one HTML page, which runs no script and fetches nothing."""

from collections.abc import Mapping, Sequence
from html import escape
from importlib.resources import files
from itertools import takewhile
from math import isnan
from pathlib import Path
from typing import NamedTuple

from streamreg.errors import printable
from streamreg.estimation.covariance import Covariance
from streamreg.estimation.estimate import Estimate
from streamreg.estimation.least_squares import LeastSquares
from streamreg.postfit.diagnostics.findings import Findings
from streamreg.postfit.diagnostics.verdicts import Check
from streamreg.presentation.charts import Chart, Record, history_charts
from streamreg.presentation.diagnostics import further_notes, heading, readable
from streamreg.presentation.summary import Summary, number, probability
from streamreg.presentation.svg import to_svg
from streamreg.statistics.state import State
from streamreg.version import __version__

_OPENING = '<!doctype html>\n<html lang="en"><head><meta name="generator" content="streamreg">'
#: Longer tables go on in a part that opens on request.
_OPEN_ROWS = 40
_ERRORS = {"nonrobust": "Plain", "cluster": "Clustered"}


class Parts(NamedTuple):
    """What a page says of one kind of fit: some measures, and then markup."""

    headline: Mapping[str, str]
    figures: str
    sections: Sequence[str]


def least_squares_parts(
    estimate: LeastSquares, charts: Mapping[str, Chart | str], diagnostics: Findings | str
) -> Parts:
    """A part that is given as text is missing, for that reason."""
    headline = {
        "R²" if estimate.has_constant else "R² (uncentred)": number(estimate.measures.rsquared, 4),
        "Residual std. error": number(estimate.measures.scale**0.5, 4),
    }
    checks = (
        [_notes([diagnostics])] if isinstance(diagnostics, str) else _checks(diagnostics, charts)
    )
    return Parts(headline, figures(charts, "variance"), ["<h2>Assumptions</h2>", *checks])


def report_page(
    summary: Summary,
    estimate: Estimate,
    covariance: Covariance,
    state: State,
    parts: Parts,
    history: Sequence[Record],
) -> str:
    method, _, formula = summary.title.partition(": ")
    facts = dict(summary.facts)
    headline = {
        "Rows": facts.pop("Rows"),
        **parts.headline,
        "Standard errors": _ERRORS.get(covariance.method.cov_type, covariance.method.cov_type),
    }
    rest = {label: value for label, value in facts.items() if label not in headline}
    body = [
        f'<p class="kind">{_text(method if formula else "Regression")}</p>',
        f"<h1>{_text(formula or summary.title)}</h1>",
        _facts(headline, "facts"),
        parts.figures,
        "<h2>Coefficients</h2>",
        _table(summary.table),
        _facts(rest, "measures"),
        _notes(summary.notes),
        *parts.sections,
        "<h2>Rows left out</h2>",
        _left_out(estimate, state),
        *_history(estimate, history),
        f"<footer>Made with streamreg {__version__}</footer>",
    ]
    style = files(__package__).joinpath("report.css").read_text("utf-8")
    return "\n".join(
        [
            _OPENING,
            '<meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            '<meta http-equiv="Content-Security-Policy" '
            "content=\"default-src 'none'; style-src 'unsafe-inline'\">",
            f"<title>{_text(summary.title)}</title>",
            f"<style>\n{style}</style></head><body><main>",
            *body,
            "</main></body></html>\n",
        ]
    )


def is_report(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open(encoding="utf-8", errors="replace") as file:
        return file.read(len(_OPENING)) == _OPENING


def _text(text: str) -> str:
    return escape(printable(text))


def _notes(notes: Sequence[str]) -> str:
    return "".join(f'<p class="note">{_text(note)}</p>' for note in notes)


def _facts(facts: Mapping[str, str], style: str) -> str:
    pairs = (f"<div><dt>{_text(k)}</dt><dd>{_text(v)}</dd></div>" for k, v in facts.items())
    return f'<dl class="{style}">{"".join(pairs)}</dl>'


def _table(rows: Sequence[Sequence[str]], style: str = "") -> str:
    head, *body = rows

    def table(rows: Sequence[Sequence[str]]) -> str:
        top = "".join(f'<th scope="col">{_text(cell)}</th>' for cell in head)
        lines = "\n".join(
            f'<tr><th scope="row">{_text(label)}</th>'
            + "".join(f"<td>{_text(cell)}</td>" for cell in cells)
            + "</tr>"
            for label, *cells in rows
        )
        parts = f"<thead><tr>{top}</tr></thead><tbody>{lines}</tbody>"
        return f'<div class="scroll {style}" tabindex="0"><table>{parts}</table></div>'

    shown, rest = body[:_OPEN_ROWS], body[_OPEN_ROWS:]
    return table(shown) + (_folded(f"{len(rest):,} more", table(rest)) if rest else "")


def _folded(label: str, content: str) -> str:
    return f"<details><summary>{label}</summary>{content}</details>"


def folded_table(label: str, rows: Sequence[Sequence[str]]) -> str:
    return _folded(label, _table(rows, "narrow"))


def _figure(chart: Chart | str, *size: int) -> str:
    if isinstance(chart, str):
        return _notes([chart])
    caption = f"<figcaption>{_text(chart.caption)}</figcaption>" if chart.caption else ""
    return f"<figure><h3>{_text(chart.title)}</h3>{to_svg(chart, *size)}{caption}</figure>"


def _pair(left: Chart | str, right: Chart | str) -> str:
    return f'<div class="pair">{_figure(left)}{"" if right == left else _figure(right)}</div>'


def figures(charts: Mapping[str, Chart | str], second: str) -> str:
    """The plots that open a page."""
    event = _figure(charts["event"], 860, 320) if "event" in charts else ""
    return _pair(charts["coefficients"], charts[second]) + event


def _checks(diagnostics: Findings, charts: Mapping[str, Chart | str]) -> list[str]:
    parts = [_check(heading(name), check) for name, check in diagnostics.checks.items()]
    parts.append(_notes(further_notes(diagnostics)))
    if inflation := diagnostics.collinearity.details.get("term_vif"):
        table = [["Term", "VIF"], *([term, number(vif, 4)] for term, vif in inflation.items())]
        parts.append(folded_table("Variance inflation by term", table))
    parts.append(_pair(charts["residuals"], charts["qq"]))
    if not diagnostics.no_influence:
        parts.append("<h2>Most influential rows</h2>")
        parts.append(_influence(diagnostics, "cooks_distance"))
        parts.append(
            _notes(
                [
                    "Cook's distance measures how far the coefficients would move without a row: "
                    "near 1, that one row changes the result. Rows count from 1 within a file."
                ]
            )
        )
        parts.append(_folded("Rows of highest leverage", _influence(diagnostics, "leverage")))
    return parts


def _check(name: str, check: Check) -> str:
    evidence = []
    if check.finding:
        chance = "" if isnan(check.pvalue) else f", p = {probability(check.pvalue)}"
        test = f"{check.test} {readable(check.statistic)}{chance}".replace("= <", "< ")
        evidence = [f"{check.finding[0].upper()}{check.finding[1:]} ({test})."]
    return (
        f'<div class="check"><h3>{name}</h3>'
        f'<span class="status {check.status.split()[0]}">{check.status.capitalize()}</span>'
        f"<div><p>{_text(check.verdict)}</p>{_notes(evidence)}</div></div>"
    )


def _influence(diagnostics: Findings, measure: str) -> str:
    """Files are named from their shared folder, whose path is nothing to send to others."""
    paths = [row.file.split("/") for rows in diagnostics.highest.values() for row in rows]
    folders = zip(*(path[:-1] for path in paths), strict=False)
    shared = len(list(takewhile(lambda names: len(set(names)) == 1, folders)))
    table = [["File", "Row", "Cook's distance", "Leverage", "Fitted", "Residual"]]
    for row in diagnostics.highest[measure]:
        values = row.cooks_distance, row.leverage, row.fitted, row.residual
        name = "/".join(row.file.split("/")[shared:])
        table.append([name, f"{row.row:,}", *(number(value, 4) for value in values)])
    return _table(table)


def _left_out(estimate: Estimate, state: State) -> str:
    definition = estimate.coding.design.definition
    parts = ["<p>No row was left out for a missing value.</p>"]
    if count := state.incomplete:
        share = "" if definition.frequency else f" ({count / (count + state.nobs):.1%})"
        columns = sorted(state.missing.items(), key=lambda item: (-item[1], item[0]))
        table = [["Column", "Rows that lack it"], *([name, f"{n:,}"] for name, n in columns)]
        rows = "row was" if count == 1 else "rows were"
        parts = [f"<p>{count:,} {rows} left out for a missing value{share}.</p>"]
        parts.append(_table(table, "narrow"))
    others = [f"fail the filter {definition.filter}"] if definition.filter else []
    others += [f"have {name} = 0" for name in (definition.weights, definition.frequency) if name]
    if others:
        parts.append(f"<p>Also left out are any rows that {_text(' or '.join(others))}.</p>")
    return "".join(parts)


def _history(estimate: Estimate, history: Sequence[Record]) -> list[str]:
    if not history:
        return []
    table = [["Step", "When", "Rows"]]
    for step, record in enumerate(history, start=1):
        when = f"{record.when:%Y-%m-%d %H:%M %Z}"
        table.append([f"{step}. {record.action}", when, f"{record.nobs:,}"])
    charts = history_charts(estimate.names, history) if len(history) > 1 else []
    notes = [] if len(history) > 1 else ["The model has not changed since its first fit."]
    if charts and any(record.half_widths for record in history):
        notes.append("The bands are 95% intervals.")
    if 0 < len(charts) < len(estimate.names):
        notes.append(f"These are the {len(charts)} coefficients that moved most for their size.")
    panels = "".join(_figure(chart, 300, 170) for chart in charts)
    return [
        "<h2>How the coefficients moved</h2>",
        _notes(notes),
        f'<div class="panels">{panels}</div>',
        folded_table("The steps", table),
    ]
