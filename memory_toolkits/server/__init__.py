"""Live memories over HTTP, with a chat page."""
