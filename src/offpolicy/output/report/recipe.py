"""What is needed to repeat a run."""

import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from offpolicy.evaluation.results import Evaluation

_COMMANDS = {"evaluation": "evaluate", "comparison": "compare", "improvement": "improve"}
_PYTHON_ONLY = ("learner", "q")
_MOST_FILES = 50


@dataclass(frozen=True)
class Recipe:
    files: list[str]
    """The log's first files; none if it was in memory."""
    code: str
    """A shell command, or Python where an input was an object."""


def inputs(run: Mapping[str, Any]) -> list[str]:
    """The files that a run read."""
    named = [*run["files"], *(run.get(role) for role in ("target", "behavior", "q"))]
    return [name for name in named if name and os.path.isfile(name)]  # noqa: PTH113


def of(kind: str, results: Sequence[Evaluation]) -> Recipe:
    first = results[0]
    options = {
        name: value
        for name, value in first.run.items()
        if name not in ("version", "files", "target")
    }
    options |= {"gamma": first.gamma, "level": first.level}
    options |= {"guaranteed": True} if first.guaranteed else {}
    files = [name for name in first.run["files"] if "://" in name or os.path.exists(name)]  # noqa: PTH110
    shown = [*files[:_MOST_FILES], *["..."] * (len(files) > _MOST_FILES)]
    targets = [each.run.get("target") for each in results] * (kind != "improvement")
    objects = any(map(_is_object, [*targets, *options.values()])) or set(options) & {*_PYTHON_ONLY}
    in_python = objects or not files or (kind == "comparison" and None in targets)
    code = (_python if in_python else _shell)(_COMMANDS[kind], shown, targets, options)
    return Recipe(files[:_MOST_FILES], code)


def _is_object(described: object) -> bool:
    """A run knows an object only by its type, as in <DataFrame>."""
    return (
        isinstance(described, str)
        and described[:1] + described[-1:] == "<>"
        and described[1:-1].isidentifier()
    )


def _shell(command: str, files: list[str], targets: list[Any], options: Mapping[str, Any]) -> str:
    lines = [["offpolicy", command, *files], *(["--target", each] for each in targets if each)]
    lines += [flag for name, value in options.items() for flag in _flags(name, value)]
    return " \\\n  ".join(shlex.join(map(str, line)) for line in lines)


def _flags(name: str, value: Any) -> Iterator[list[Any]]:
    flag = "--" + name.replace("_", "-")
    if name == "columns":
        for role, names in value.items():
            yield ["--column", f"{role}={names if isinstance(names, str) else ','.join(names)}"]
    elif name == "estimators":
        yield from (["--estimator", each] for each in value)
    elif name == "features":
        yield [flag, ",".join(value)]
    elif isinstance(value, list | tuple):
        yield [flag, *value]
    else:
        yield [flag] if value is True else [flag, value]


def _python(function: str, files: list[str], targets: list[Any], options: Mapping[str, Any]) -> str:
    def written(value: Any, stand_in: str) -> str:
        return stand_in if _is_object(value) else repr(value)

    arguments = [repr(files[0] if len(files) == 1 else files) if files else "log"]
    if function == "compare":
        named = (written(each, f"target_{i + 1}") for i, each in enumerate(targets))
        arguments.append(f"[{', '.join(named)}]")
    elif any(targets):
        options = {"target": targets[0], **options}
    arguments += [f"{name}={written(value, name)}" for name, value in options.items()]
    return f"offpolicy.{function}(\n" + "".join(f"    {each},\n" for each in arguments) + ")"
