"""The one way to read data: a job's scan of each fragment, merged in a fixed tree by Dask."""

from streamreg.passes.job import Job
from streamreg.passes.progress import Bar
from streamreg.passes.runner import Runner, RunOptions

__all__ = ["Bar", "Job", "RunOptions", "Runner"]
