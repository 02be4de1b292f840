"""Memory products that run on their vendors' servers."""
