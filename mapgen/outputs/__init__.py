"""The files of an output folder, their styles and the report."""
