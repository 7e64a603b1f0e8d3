"""What can be said of fits beyond their estimates, for any model."""
