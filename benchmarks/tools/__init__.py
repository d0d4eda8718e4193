"""Each tool is a module with `fit(job) -> Answer` that imports only what that tool needs."""

MODULES = {
    "streamreg": "ours",
    "polars": "polars_sums",
    "duckdb": "duckdb_sums",
    "script": "numpy_sums",
    "scikit-learn": "sklearn_ridge",
    "scikit-learn-logit": "sklearn_logit",
    "glum": "glum_glm",
    "dask-ml": "dask_newton",
    "statsmodels": "statsmodels_wls",
    "pyfixest": "pyfixest_feols",
    "hdfe-stream": "hdfe_feols",
    "fixest": "r_fixest",
    "decode": "decode",
    "decode-polars": "decode_polars",
}
#: These only read the columns. The faster one is the floor.
FLOORS = "decode", "decode-polars"
