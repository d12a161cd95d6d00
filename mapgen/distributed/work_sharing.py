"""Work between phases, leased item by item. A lease lasts as long as its holder's heartbeat."""

from collections.abc import Callable
from functools import partial

from mapgen.distributed.membership import RESUME, Membership
from mapgen.errors import StoppedError


def run_with_deadline(
    membership: Membership, name: str, work: Callable[[], None], *, timeout_s: float
) -> None:
    membership.set_deadline(timeout_s)
    try:
        work()
    except BaseException as error:
        membership.fail(name, error)
        raise
    finally:
        membership.set_deadline()


def share_work(
    membership: Membership, key: str, name: str, count: int, work: Callable[[int], None], *, timeout_s: float
) -> None:
    """Go over the items, and then again over those whose holders were lost, until none is left."""
    store, left, passes = membership.store, list(range(count)), 0
    while left:
        passes += 1
        while not membership.stop_wanted and (place := store.add(f"{key}/{passes}", 1) - 1) < len(left):
            membership.check()
            run_with_deadline(membership, name, partial(work, left[place]), timeout_s=timeout_s)
            store.append(f"{key}/done", left[place])
        stopped = any(
            membership.barrier(f"the end of {name} ({count} items)", membership.stop_wanted).values()
        )
        # One worker reads the list for all, since a lost one that wakes may still add to it.
        undone = sorted(set(left) - set(store.entries(f"{key}/done"))) if membership.rank == 0 else None
        left = membership.barrier(f"what is left of {name}", undone)[0]
        if left and stopped:
            raise StoppedError(f"Stopped during {name}. {RESUME}")
