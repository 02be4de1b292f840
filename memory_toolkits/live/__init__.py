"""The memory of a running agent: for each user a queue, locks and erasure around a store."""
