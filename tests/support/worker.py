"""For real launchers: `python -m tests.support.worker FOLDER`. Each worker leaves its result there."""

import json
import sys
from contextlib import closing
from pathlib import Path

from mapgen.config.cluster import ClusterSettings
from mapgen.distributed.launch import join
from mapgen.store.files import write_text
from tests.support.cluster import mark, until, vector
from tests.support.scenarios import pause, run_phase


def main(folder):
    def each_step(own):
        pause(own)
        if own == 3:
            mark(folder, f"stepping-{strategy.rank}")
            until((folder / "go-on").exists)

    with closing(join(None, ClusterSettings(peer_timeout_s=5))) as strategy:
        result = run_phase(strategy, "phase", vector(0, 0), 60, each_step=each_step)
    result["lost"] = [record.rank for record in result.pop("records") if record.lost]
    write_text(folder / f"{strategy.rank}.json", json.dumps(result | {"strategy": strategy.name}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
