"""The response cache: keys, entries, the engine, and the policies for each kind of call."""
