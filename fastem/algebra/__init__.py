"""From the text of cell probabilities to sums of positive terms."""
