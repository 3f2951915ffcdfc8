"""Recorded LLM calls for pytest."""
