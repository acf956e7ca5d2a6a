"""Errors and notes, gathered so that users hear of them all at once."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Literal

from mbgpy.errors import InputError
from mbgpy.inputs.data import Problem
from mbgpy.io.polygons import Note

logger = logging.getLogger(__name__)


@dataclass
class Findings:
    """The problems found so far, each once, in the order found."""

    problems: list[Problem] = field(default_factory=list)
    logged: set[Problem] = field(default_factory=set)

    def add(
        self, severity: Literal["error", "note"], source: str, message: str, logged: bool = False
    ) -> None:
        """Record a problem; `logged` says that users have been shown it already."""
        problem = Problem(severity, source, message.removeprefix(f"{source}: "))
        if problem not in self.problems:
            self.problems.append(problem)
        if logged:
            self.logged.add(problem)

    def notes_on(self, source: str) -> Note:
        """A function that records notes on this source."""
        return partial(self.add, "note", source)

    @contextmanager
    def catching(self, source: str) -> Iterator[None]:
        """Record an `InputError` from the block, and go on after it."""
        try:
            yield
        except InputError as error:
            self.add("error", source, str(error))

    @property
    def errors(self) -> list[Problem]:
        """The problems that stop the run."""
        return [problem for problem in self.problems if problem.severity == "error"]

    def report(self) -> None:
        """Log the notes, and raise one `InputError` that lists every error."""
        for problem in self.problems:
            if problem.severity == "note" and problem not in self.logged:
                logger.warning("%s", problem)
        if len(errors := self.errors) == 1:
            raise InputError(str(errors[0]))
        if errors:
            raise InputError(f"{len(errors)} problems in the inputs:" + "".join(f"\n- {e}" for e in errors))
