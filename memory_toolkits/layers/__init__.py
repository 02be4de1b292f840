"""Memory layers: the interface, the registry and one module per layer."""
