"""Exporting trained nets for `workspace.Predictor`."""
