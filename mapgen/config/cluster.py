"""How training workers share steps and exchange weights."""

from pydantic import Field

from mapgen.config.base import Settings


class ClusterSettings(Settings):
    lease_steps: int = Field(default=4, ge=1, description="The most steps that a worker leases at a time.")
    learning_rate_scale: float | None = Field(
        default=None, gt=0, description="Replaces the factor that follows from the number of workers."
    )
    max_links: int = Field(default=16, ge=2, description="The most peers that a worker exchanges with.")
    workers_per_node: int | None = Field(
        default=None, ge=1, description="Groups consecutive ranks into nodes, in place of the launcher's."
    )
    staged: bool = Field(default=True, description="Take global averages inside nodes, then across them.")
    start_timeout_s: float = Field(default=300, gt=0, description="For all workers to start and connect.")
    peer_timeout_s: float = Field(default=60, gt=0, description="A worker that is silent so long is lost.")
    step_timeout_s: float = Field(default=900, gt=0, description="A worker whose step lasts so long hangs.")
    work_timeout_s: float = Field(
        default=6 * 3600, gt=0, description="The same for one piece of work between phases."
    )
