"""Data on disk: atomic files, mapped cells, feature files, and the schema and reader of a map's folder."""
