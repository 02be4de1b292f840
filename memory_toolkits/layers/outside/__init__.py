"""What systems in another process share: namespaces, waiting, retries and clean-up."""
