"""The linear probe, its metrics, and paired statistics."""
