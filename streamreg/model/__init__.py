"""A model in a file, which knows the data that it holds and stays current as more arrives."""

from streamreg.model.changes import Changes
from streamreg.model.model import Model
from streamreg.store.records import Part, Step

__all__ = ["Changes", "Model", "Part", "Step"]
