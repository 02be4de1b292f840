"""The gateway that every chat and embedding call passes."""
