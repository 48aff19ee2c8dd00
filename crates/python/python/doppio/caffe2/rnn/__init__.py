"""Helpers for tests of recurrent networks."""
