"""Tasks by name, whose values single settings can replace."""

from collections.abc import Mapping
from typing import Annotated, Any, TypeVar

from pydantic import Field

from warpenv import Compiled, Environment

Task = TypeVar("Task", bound=Any)  # a NamedTuple
TaskSize = Compiled[Annotated[int, Field(ge=1, le=1024)] | None]  # None leaves the task's value


def look_up(name: str, tasks: Mapping[str, Task], env: Environment) -> Task:
    """The task `name`, with each value replaced by the setting of that name in `env`, unless that is None.

    Raises ValueError for an unknown name.
    """
    if name not in tasks:
        raise ValueError(f"there is no task {name!r}; the tasks are {', '.join(tasks)}")
    given = {key: getattr(env, key) for key in tasks[name]._fields}
    return tasks[name]._replace(**{key: value for key, value in given.items() if value is not None})
