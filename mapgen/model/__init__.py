"""What a model is, whatever runs it: its card, its heads, its folder and the Predictor protocol."""
