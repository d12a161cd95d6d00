"""From a cell's pixels to its features: runs the model window by window, and vectorizes each answer."""
