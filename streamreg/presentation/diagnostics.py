"""Diagnostics as a summary."""

from math import isnan

from streamreg.errors import listed
from streamreg.postfit.diagnostics.findings import ROW_ORDER, Findings
from streamreg.presentation.summary import Summary, number, probability


def summarise_diagnostics(findings: Findings) -> Summary:
    table = [["", "test", "statistic", "p", "verdict"]]
    notes = []
    for name, check in findings.checks.items():
        statistic = "" if isnan(check.statistic) else readable(check.statistic)
        pvalue = "" if isnan(check.pvalue) else probability(check.pvalue)
        table.append([heading(name), check.test, statistic, pvalue, check.status])
        finding = f"{check.finding}. " if check.finding else ""
        notes.append(f"{heading(name)}: {finding}{check.verdict}")
    notes += further_notes(findings)
    for measure, label in (("cooks_distance", "Cook's distance"), ("leverage", "leverage")):
        if rows := findings.highest[measure][:3]:
            places = (f"row {r.row:,} of {r.file} ({getattr(r, measure):.3g})" for r in rows)
            notes.append(f"Highest {label}: {'; '.join(places)}.")
    return Summary("Diagnostics", table=table, notes=notes)


def further_notes(findings: Findings) -> list[str]:
    """What the verdicts leave unsaid."""
    notes = [f"Durbin–Watson used {ROW_ORDER}."] if findings.independence.details else []
    details = findings.collinearity.details
    if details.get("vif"):
        plain, scaled = details["condition_number"], details["scaled_condition_number"]
        notes.append(
            f"The condition number is {readable(plain)}, or {readable(scaled)} with the "
            "columns centred and scaled."
        )
    dropped = list(details.get("explained_by", {}).items())
    for name, terms in dropped[:8]:
        cause = f"is explained by {listed(terms)}" if terms else "is zero in every row"
        notes.append(f"{name!r} {cause}.")
    if len(dropped) > 8:
        notes.append(f"{len(dropped) - 8:,} more coefficients are not estimable.")
    return [*notes, *filter(None, [findings.no_influence])]


def heading(name: str) -> str:
    return name.replace("_", " ").capitalize()


def readable(value: float) -> str:
    return f"{value:,.0f}" if 1e3 <= value < 1e9 else number(value, 4)
