"""Which tags make a building or a road, and how wide a road is drawn."""

from mapgen.config.base import Settings


class LabelRules(Settings):
    pass
