"""The files that users bring, and those that the commands write."""
