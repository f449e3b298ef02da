"""The runner that every stage shares: order, concurrency, resuming and progress."""
