"""The search: propose, try, and fit again. Every finished step leaves a file, so it resumes."""

import logging
import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from pydantic import TypeAdapter

from mapgen import progress
from mapgen.config.architecture import Architecture
from mapgen.config.training import TrainingSettings
from mapgen.config.tuning import TuningSettings
from mapgen.model.folder import Model, load_model
from mapgen.store.files import fingerprint, write_text
from mapgen.store.trials import Outcome, Proposal, SearchRecord, Trial
from mapgen.training.start import fresh_model
from mapgen.tuning.cost import CostMeter
from mapgen.tuning.proposals import Proposer
from mapgen.tuning.runners import Runner
from mapgen.tuning.space import NetworkGrid, with_widths
from mapgen.tuning.trial import TrialData, TrialJob

log = logging.getLogger(__name__)

_PROPOSALS = TypeAdapter(list[Proposal])


class Search:
    """Searches in one folder share their trials and costs, whatever their budgets and methods."""

    def __init__(
        self, settings: TuningSettings, training: TrainingSettings, meter: CostMeter, folder: Path
    ) -> None:
        """`training` is that of a trial, and `folder` is named for it and for the data."""
        self._settings, self._training, self._meter, self._folder = settings, training, meter, folder
        self._grid = NetworkGrid(settings.space, encoder=training.architecture.encoder)
        self._proposer = Proposer(self._grid, settings, training.seed, self._measure)
        name = fingerprint(settings.model_dump(include={"max_cost", "method", "space"}), meter.backend)
        self._order_file = folder / f"proposals-{name}.json"
        shape = with_widths(load_model(None).card.architecture)
        self._default = Proposal(architecture=shape, cost=self._cost(shape), proposed_by="default")
        is_candidate = self._default.cost <= settings.max_cost and self._grid.index_of(shape) is not None
        self._proposals = [self._default] if is_candidate else []
        if self._order_file.exists():
            self._proposals = _PROPOSALS.validate_json(self._order_file.read_bytes())
        for proposal in (self._default, *self._proposals):
            if (index := self._grid.index_of(proposal.architecture)) is not None:
                self._proposer.costs[index] = proposal.cost
        # Failures are not stored, so the same command tries them again once their cause is gone.
        self._failures: dict[Architecture, Outcome] = {}

    def check_budget(self) -> None:
        if not self._proposals:
            self._proposer.check_budget()

    @property
    def is_finished(self) -> bool:
        return len(self._proposals) >= self._settings.trials and not self._pending()

    def run(self, runner: Runner, data_file: Path, *, on_trial: Callable[[], object]) -> None:
        needed = data_file, TrialData.read(data_file).dataset.targets
        while not self.is_finished:
            slots, wave = runner.slots(needed), self._pending()
            wave += self._propose(min(slots - len(wave), self._settings.trials - len(self._proposals)))
            if not wave:
                log.info("All %d networks within the budget have been tried.", len(self._proposals))
                return
            for trial in self._try(wave, runner, data_file):
                self._tell(trial)
                on_trial()

    def forget_outcomes(self) -> None:
        """The same networks are then tried again. Their costs stay."""
        for path in list(self._folder.glob("networks/*/outcome.json")):
            path.unlink()
        for path in list(self._folder.glob("networks/*/trial")):
            shutil.rmtree(path)

    def record(self, *, finished: bool) -> SearchRecord:
        trials = [self._trial(proposal) for proposal in self._proposals[: self._settings.trials]]
        return SearchRecord(
            finished=finished,
            max_cost=self._settings.max_cost,
            steps=self._training.steps,
            backend=self._meter.backend,
            trials=[trial for trial in trials if trial],
            default_shape=self._trial(self._default),
        )

    def _pending(self) -> list[Proposal]:
        wanted = {own.architecture: own for own in (self._default, *self._proposals[: self._settings.trials])}
        return [proposal for proposal in wanted.values() if not self._trial(proposal)]

    def _propose(self, count: int) -> list[Proposal]:
        if count <= 0:
            return []
        scores: dict[int, float | None] = {}
        running = []
        for proposal in (self._default, *self._proposals):
            if (index := self._grid.index_of(proposal.architecture)) is None:
                continue
            if trial := self._trial(proposal):
                scores[index] = trial.score
            else:
                running.append(index)
        new = list(self._proposer.propose(scores, count, running=running).values())
        self._proposals += new
        write_text(self._order_file, _PROPOSALS.dump_json(self._proposals).decode())
        return new

    def _try(self, wave: Sequence[Proposal], runner: Runner, data_file: Path) -> Iterator[Trial]:
        jobs = {}
        for proposal in wave:
            if trial := self._trial(proposal):  # another search has tried it
                yield trial
                continue
            folder = self._path(proposal.architecture, "trial")
            # Built here, so that only this machine downloads the ImageNet weights.
            self._model(proposal.architecture, init=self._training.init).save(folder)
            jobs[folder] = proposal
        for job, outcome in runner.run([TrialJob(data_file, folder, self._training) for folder in jobs]):
            proposal = jobs[job.folder]
            if outcome.error:
                self._failures[proposal.architecture] = outcome
            else:
                write_text(self._path(proposal.architecture, "outcome.json"), outcome.model_dump_json())
            shutil.rmtree(job.folder, ignore_errors=True)
            yield Trial(**dict(proposal), **dict(outcome))

    def _trial(self, proposal: Proposal) -> Trial | None:
        path = self._path(proposal.architecture, "outcome.json")
        outcome = self._failures.get(proposal.architecture)
        if path.exists():
            outcome = Outcome.model_validate_json(path.read_bytes())
        return Trial(**dict(proposal), **dict(outcome)) if outcome else None

    def _tell(self, trial: Trial) -> None:
        shapes = [proposal.architecture for proposal in self._proposals]
        name = "The default model's shape"
        if trial.architecture in shapes:
            name = f"Trial {shapes.index(trial.architecture) + 1} of {self._settings.trials}"
        if trial.error:
            log.warning("%s failed, and the search goes on. %s", name, trial.error)
        else:
            log.info("%s scored %.3f at a cost of %.2f.", name, trial.score, trial.cost)

    def _measure(self, index: int) -> float:
        return self._cost(self._grid.architecture(index))

    def _cost(self, architecture: Architecture) -> float:
        model, default = self._model(architecture, init="random"), load_model(None).card
        same_windows = all(
            getattr(model.card, key) == getattr(default, key) for key in ("resolution_m", "halo_px")
        )
        if architecture == with_widths(default.architecture) and same_windows:
            return 1.0
        path = self._path(architecture, f"cost-{fingerprint(self._meter.backend)}")
        if not path.exists():
            with progress.timed({}, "timing a network"):
                write_text(path, str(self._meter.cost(model)))
        return float(path.read_bytes())

    def _model(self, architecture: Architecture, *, init: str | None) -> Model:
        return fresh_model(self._training.model_copy(update={"architecture": architecture, "init": init}))

    def _path(self, architecture: Architecture, name: str) -> Path:
        return self._folder / "networks" / fingerprint(architecture.model_dump()) / name
