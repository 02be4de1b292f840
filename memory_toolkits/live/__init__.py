"""AtomMem as the memory of a running agent: one durable memory for each user."""
