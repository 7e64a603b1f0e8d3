"""One column of coins or counts that has predictors, is overdispersed, or is seen several times in each unit."""
