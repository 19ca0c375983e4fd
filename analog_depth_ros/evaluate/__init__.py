"""Scores, references, reconstruction and the report."""
