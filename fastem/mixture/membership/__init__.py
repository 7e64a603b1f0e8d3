"""A row's chances of the components before its values are seen: the same for all, its group's, or a logit's."""
