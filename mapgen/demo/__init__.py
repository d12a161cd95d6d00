"""A generated town, for trying the whole pipeline without any download."""
