"""Every kind of fit by its textbook formula, on a whole design matrix in memory."""

import formulaic
import numpy as np
import statsmodels.api as sm
from scipy.linalg import orth
from sklearn.linear_model import ElasticNet, Ridge
from threadpoolctl import threadpool_limits


def matrix(terms, rows):
    return formulaic.model_matrix(terms, rows, context={"np": np}).astype(float)


def codes(rows, columns):
    return rows.groupby(list(columns)).ngroup().to_numpy()


def dummies(effects):
    return np.hstack([np.eye(levels.max() + 1)[levels] for levels in effects])


def rank_of(effects):
    return np.linalg.matrix_rank(dummies(effects)) if effects else 0


def project(columns, onto):
    return onto @ np.linalg.lstsq(onto, columns)[0]


@threadpool_limits.wrap(limits=1)  # Threads only contend over such small matrices.
def least_squares(rows, response, terms, absorbed=(), instruments=None, **covariance):
    """`rows` have a `weight`. `absorbed` lists each effect's columns, and `d` is endogenous."""
    design = matrix(terms + (" + d" if instruments else ""), rows)
    design = design.drop(columns="Intercept", errors="ignore") if absorbed else design
    root = np.sqrt(rows[["weight"]].to_numpy())
    effects = [codes(rows, effect) for effect in absorbed]

    def prepared(columns):
        columns = columns.to_numpy() * root
        if effects:
            columns = columns - project(columns, dummies(effects) * root)
        return columns

    y, actual = prepared(rows[[response]])[:, 0], prepared(design)
    a = actual
    if instruments:
        a = project(actual, prepared(design.drop(columns="d").join(rows[instruments])))
    solver = np.linalg.pinv(a)
    params = solver @ y
    residuals = y - actual @ params
    rank = len(params) + rank_of(effects)
    variances = np.diag(_covariance(rows, a, solver, residuals, rank, effects, **covariance))
    return {
        "params": dict(zip(design, params, strict=True)),
        "bse": dict(zip(design, np.sqrt(np.where(variances < 0, np.nan, variances)), strict=True)),
        "nobs": len(rows),
        "df_resid": len(rows) - rank,
        "ssr": residuals @ residuals,
    }


@threadpool_limits.wrap(limits=1)
def generalised(rows, response, terms, family, offset, absorbed=(), **covariance):
    """Logit or Poisson: least squares on the working rows at statsmodels' estimate."""
    effects = [codes(rows, effect) for effect in absorbed]
    design = np.hstack([matrix(terms, rows), *([dummies(effects)] if effects else [])])
    shift = rows[offset].to_numpy() if offset else np.zeros(len(rows))
    law = {"binomial": sm.families.Binomial, "poisson": sm.families.Poisson}[family]()
    basis = orth(design, rcond=1e-10)
    model = sm.GLM(rows[response].to_numpy(), basis, law, offset=shift, var_weights=rows.weight)
    mean = model.fit(tol=1e-9, tol_criterion="params").fittedvalues
    working = law.link(mean) - shift + (rows[response] - mean) / law.variance(mean)
    rows = rows.assign(working=working, weight=rows.weight * law.variance(mean))
    found = least_squares(rows, "working", terms, absorbed, **covariance)
    spread = np.sqrt(found.pop("ssr") / found["df_resid"])
    if not covariance:
        found["bse"] = {name: error / spread for name, error in found["bse"].items()}
    return found


def _covariance(rows, a, solver, residuals, rank, effects, cov_type=None, cluster=(), **hac):
    count, scores = len(rows), solver.T * residuals[:, None]
    correction = count / (count - rank)
    if cluster:
        return _clustered(rows, scores, rank, effects, cluster)
    if cov_type is None:
        return solver @ solver.T * (residuals @ residuals) / (count - rank)
    if cov_type == "HAC":
        scores = scores[np.argsort(rows[hac["time"]].to_numpy(), kind="stable")]
        total = scores.T @ scores
        for lag in range(1, hac["maxlags"] + 1):
            product = scores[lag:].T @ scores[:-lag]
            total += (1 - lag / (hac["maxlags"] + 1)) * (product + product.T)
        return correction * total
    free = 1 - np.einsum("ij,ji->i", a, solver)
    factor = {"HC0": 1, "HC1": correction, "HC2": 1 / free, "HC3": 1 / free**2}[cov_type]
    return scores.T * factor @ scores


def _clustered(rows, scores, rank, effects, cluster):
    def squared(labels):
        sums = np.array([np.bincount(labels, column) for column in scores.T])
        return sums @ sums.T

    ways = [codes(rows, [name]) for name in cluster]
    total = sum(map(squared, ways)) - (squared(codes(rows, cluster)) if ways[1:] else 0)
    nested = [
        levels
        for levels in effects
        if any(len(set(zip(levels, way, strict=True))) == levels.max() + 1 for way in ways)
    ]
    rank -= rank_of(nested) - bool(nested)
    fewest = min(way.max() + 1 for way in ways)
    return total * (len(rows) - 1) / (len(rows) - rank) * fewest / (fewest - 1)


def penalised(rows, terms, kind, alpha, folds=None):
    """The fit by scikit-learn, and its error in each of the rows' `folds`."""
    design = matrix(terms, rows)
    slopes = design.drop(columns="Intercept", errors="ignore")
    x, y, weights = slopes.to_numpy(), rows.y.to_numpy(), rows.weight.to_numpy()

    def fit(used):
        options = {"alpha": alpha, "fit_intercept": "Intercept" in design}
        if kind == "ridge":
            return Ridge(**options).fit(x[used], y[used], weights[used])
        ratio = 1 if kind == "lasso" else 0.5
        model = ElasticNet(**options, l1_ratio=ratio, precompute=True, tol=1e-14, max_iter=10**5)
        return model.fit(x[used], y[used], weights[used])

    def error(test):
        return np.average((y - fit(~test).predict(x))[test] ** 2, weights=weights[test])

    whole = fit(np.ones(len(rows), bool))
    params = {"Intercept": whole.intercept_} | dict(zip(slopes, whole.coef_, strict=True))
    found = {"params": {name: params[name] for name in design}, "nobs": len(rows)}
    if folds is not None:
        found["mse_path"] = {str(fold): [error(folds == fold)] for fold in np.unique(folds)}
    return found
