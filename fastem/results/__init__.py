"""What fitting returns, and how it is shown."""
