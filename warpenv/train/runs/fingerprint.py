"""What an environment is made of, by content: enough to say what was edited since a run began."""

import hashlib
import inspect
import os
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel

from warpenv.declare.environment import Environment
from warpenv.declare.spec import Field, Scratch, Spec, TranslatedSpec
from warpenv.files import CUDA_SRC
from warpenv.rules.specs import compiled_spec
from warpenv.runtime.codegen import source

MAX_NAMES_TOLD = 8


class Fingerprint(BaseModel):
    """Digests of what the user wrote. An upgrade of warpenv, its kernels included, is never a change."""

    rules: dict[str, str]  # the user's own kernel files or Python functions, by name
    files: dict[str, str]  # the files that settings name, by setting
    declared: dict[str, str]  # the sizes, groups, fields and values that `declare()` gives, by name
    declared_by: str  # of the shipped code that takes part in `declare()`
    code: dict[str, str] = {}  # the user's models and scripts, by name

    @classmethod
    def of(cls, env: Environment, code: dict[str, str] | None = None) -> "Fingerprint":
        """The fingerprint of `env`, as its files are now, with the digests of a run's `code`."""
        spec = env.declare()
        fields = {name: field for name, field in spec.fields.items() if not isinstance(field, Scratch)}
        declared = {name: digest_of(repr(size)) for name, size in spec.sizes.items()}
        for name, group in spec.groups.items():
            # Only the options that are on are named, so that a run from before they existed is unchanged.
            options = [option for option in ("dead_earn", "shaped") if getattr(group, option)]
            if group.dead_choice:
                options.append(f"dead_choice {group.dead_choice}")
            declared[name] = digest_of(f"{group.size} {group.masked} {group.mortal}", *options)
        declared |= {name: _field_digest(field) for name, field in fields.items()}
        return cls(
            rules=_rules(compiled_spec(env)),
            files={name: _file_digest(path) for name, path in path_settings(env).items() if path.is_file()},
            declared=declared,
            declared_by=_shipped_code_digest(env),
            code=code or {},
        )

    def changes_since(self, before: "Fingerprint") -> list[str]:
        """A phrase for each thing that differs in the environment."""
        changes = [f"the rules in {name}" for name in _differing(before.rules, self.rules)]
        changes += [f"the file of the setting {name}" for name in _differing(before.files, self.files)]
        if names := self.redeclared_since(before):
            more = f" and {len(names) - MAX_NAMES_TOLD} more" if len(names) > MAX_NAMES_TOLD else ""
            changes.append(f"what is declared for {', '.join(names[:MAX_NAMES_TOLD])}{more}")
        return changes

    def code_edits_since(self, before: "Fingerprint") -> list[str]:
        """A phrase for each model or script that both know, and that differs."""
        edited = [name for name, digest in self.code.items() if before.code.get(name, digest) != digest]
        return [f"the code of {name}" for name in edited]

    def redeclared_since(self, before: "Fingerprint") -> list[str]:
        """The declared names that differ. None does after an upgrade, which may be what changed them."""
        return _differing(before.declared, self.declared) if before.declared_by == self.declared_by else []


def path_settings(env: Environment) -> dict[str, Path]:
    """The settings that are paths of existing files or folders, made absolute."""
    values = {name: getattr(env, name) for name in type(env).model_fields}
    paths = {
        name: Path(value).expanduser() for name, value in values.items() if isinstance(value, os.PathLike)
    }
    return {name: path.absolute() for name, path in paths.items() if path.exists()}


def _differing(before: dict[str, str], after: dict[str, str]) -> list[str]:
    return [name for name in before | after if before.get(name) != after.get(name)]


def digest_of(*contents: str | bytes) -> str:
    digest = hashlib.sha256()
    for content in contents:
        digest.update(content.encode() if isinstance(content, str) else content)
    return digest.hexdigest()[:16]


def _file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def _field_digest(field: Field) -> str:
    given: list[Any] = [field.value, getattr(field, "pool", None)]
    values = [np.asarray(each).astype(field.dtype).tobytes() for each in given if each is not None]
    return digest_of(f"{field.kind} {field.dtype} {field.dims}", *values)


def _rules(spec: Spec) -> dict[str, str]:
    """The rules and all that they include, less the files that warpenv ships."""
    digests: dict[str, str] = {}
    if isinstance(
        spec, TranslatedSpec
    ):  # by what each function says, so that comments and places do not count
        for name, content in spec.ingredients:
            digests[name] = digest_of(digests.get(name, ""), content)
        return digests
    if spec.source is None:
        digests["the Spec's code"] = digest_of(spec.code or "")
        waiting = _included_files(spec.code or "", source.CODE)
    else:
        waiting = [Path(spec.source)]
    seen = set()
    while waiting:
        path = waiting.pop().resolve()
        if path in seen or not path.is_file() or path.is_relative_to(CUDA_SRC):
            continue
        seen.add(path)
        text = source.read_rules(path)
        digests[path.name] = digest_of(digests.get(path.name, ""), text)  # two folders may use one name
        waiting += _included_files(text, path)
    return digests


def _included_files(text: str, includer: Path) -> list[Path]:
    return [file for line in text.split("\n") if (file := source.included_file(line, includer))]


def _shipped_code_digest(env: Environment) -> str:
    """Of the package folders of those classes of `env` that warpenv ships."""
    shipped = [
        cls for cls in type(env).__mro__ if cls.__module__.startswith("warpenv.") and cls is not Environment
    ]
    folders = sorted({Path(inspect.getfile(cls)).parent for cls in shipped})
    return digest_of(
        *(_file_digest(path) for each in folders for path in sorted(each.iterdir()) if path.is_file())
    )
