"""The stores, and the protocol that they meet."""
