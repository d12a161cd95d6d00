"""How training workers share steps and exchange weights."""

from mapgen.config.base import Settings


class ClusterSettings(Settings):
    pass
