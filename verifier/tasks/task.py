"""A task is a row model, a result model, a protocol, its worst case in calls, and a summary."""

from collections.abc import Callable, Collection, Mapping
from typing import Any, Protocol, TypeVar

from committee.calls.call import Block, Judge, Record, Run
from committee.calls.model import Model

ResultT = TypeVar("ResultT", bound=Record, covariant=True)
Fields = Mapping[str, str]


class Summary(Protocol):
    """Figures over rows that are added one at a time."""

    def add(self, row_id: str, fields: Fields, result: Mapping[str, Any] | None, label: Any) -> None:
        """`result` is None for a row without a verdict, and `label` for one without a label."""

    def figures(self) -> dict[str, Any]: ...


class Task(Protocol[ResultT]):
    @property
    def name(self) -> str: ...

    @property
    def row_model(self) -> type[Record]:
        """Its fields are all that a judge may see of a row."""

    @property
    def setup(self) -> Block:
        """JSON from which the same task can be built again, with its name under `task`."""

    @property
    def calls(self) -> Mapping[str, Judge]:
        """Every call that a row might need, by name. Each may wait for those before it."""

    @property
    def lasting_facts(self) -> Collection[str]:
        """Facts that a finished, unchanged row keeps even if their inputs differ, as after an upgrade."""

    async def protocol(self, run: Run, fields: Fields, models: Mapping[str, Model]) -> ResultT:
        """`models` may guide the order of calls but never the result, and is empty in a replay."""

    def attachments(self, fields: Fields, fact: Callable[[str], str | None]) -> Mapping[str, str | None]:
        """A row's own files in the run directory, from the facts behind its result. None removes one."""

    def read_label(self, value: object) -> Any:
        """Raises `ValueError`, which says what a label may be."""

    def summary(self) -> Summary: ...
