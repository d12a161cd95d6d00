"""The review panel. mapgen's service holds the queues and stores the decisions."""
