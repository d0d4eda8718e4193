"""The file in which a model is saved. docs/architecture.md describes its format."""
