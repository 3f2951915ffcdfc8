"""An asyncio-first cache for LLM and tool calls."""
