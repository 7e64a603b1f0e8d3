"""What can be said of a fitted mixture."""
