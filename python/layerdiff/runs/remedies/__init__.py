"""Trying remedies on a live target, before they are promised."""
