"""The compiled E pass that every mixture shares."""
