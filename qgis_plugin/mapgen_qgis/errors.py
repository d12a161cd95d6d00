class PluginError(Exception):
    """Its message names the cause and the remedy."""
