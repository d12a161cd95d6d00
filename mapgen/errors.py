"""Expected failures. Each message is a sentence that names the file, the cause and the remedy."""


class MapgenError(Exception):
    """A failure that is reported without a traceback."""

    exit_code = 1


class InputError(MapgenError, ValueError):
    """A file, flag or setting cannot be used as it is."""

    exit_code = 2


class LimitError(InputError):
    """An input is beyond a stated limit on size or nesting."""


class SourceError(MapgenError, OSError):
    """A raster or a remote service failed while it was being read."""


class OutputError(MapgenError, OSError):
    """A result could not be written."""


class ClusterError(MapgenError, RuntimeError):
    """Workers were lost or could not be reached."""


class StoppedError(MapgenError):
    """The job was told to stop, and saved its work. The same command goes on from there."""
