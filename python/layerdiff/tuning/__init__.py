"""Keeping a few nodes in higher precision, so that the outputs meet the budget."""
