"""Output as independent parts and then one commit."""
