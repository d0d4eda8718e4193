"""The file in which a model is saved. docs/saved-models.md describes its format."""
