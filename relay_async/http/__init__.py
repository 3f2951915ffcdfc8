"""Caching at the HTTP level: one exchange, under the httpx2 transports and the gateway."""
