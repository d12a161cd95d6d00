"""From imagery and labels to a dataset of plain arrays, and `fit`, which trains any task on one."""
