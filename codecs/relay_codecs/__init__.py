"""What is particular to each LLM provider: pure functions, with no I/O."""
