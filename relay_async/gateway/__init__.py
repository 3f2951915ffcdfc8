"""An HTTP server in front of the exchange. `settings` and `upstreams` need no extra installed."""
