"""The samples that a model is run on."""
