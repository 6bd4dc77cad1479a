"""From a name, a module or a YAML file to an environment, and on to a simulator."""

import hashlib
import importlib
import importlib.util
import os
import sys
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, ConfigDict, PositiveInt, ValidationError

from warpenv.catalogue import BUILT_IN
from warpenv.declare.environment import Environment, with_settings
from warpenv.errors import describe_invalid
from warpenv.yaml_text import parse_yaml

if TYPE_CHECKING:
    import torch

    from warpenv.sim.simulator import Autoreset, Simulator

EnvironmentLike = str | os.PathLike[str] | Environment | type[Environment]

_helper_names: set[str] = set()  # of the modules that the latest file imported from beside it
_helper_files: dict[
    str, dict[Path, bytes | None]
] = {}  # for each file's module, those files as they were then


class _RunFile(BaseModel):
    model_config = ConfigDict(extra="forbid")

    env: str
    settings: dict[str, Any] | None = None
    num_envs: PositiveInt | None = None
    train: dict[str, Any] | None = None
    sweep: dict[str, Any] | None = None


def is_config(env: object) -> bool:
    """Whether `env` names a YAML run file."""
    return isinstance(env, str | os.PathLike) and Path(env).suffix.lower() in (".yaml", ".yml")


def load_config(path: str | os.PathLike[str]) -> dict[str, Any]:
    """A run file's `env` and `settings`, and its `num_envs`, `train` and `sweep` where it has them."""
    try:
        with Path(path).open("rb") as file:
            config = _RunFile.model_validate(parse_yaml(file)).model_dump(exclude_none=True)
    except ValidationError as error:
        raise ValueError(f"{path}: {describe_invalid(error, _RunFile.model_fields)}") from None
    except ValueError as error:
        raise ValueError(f"{path} is not valid YAML: {error}") from None
    if is_config(config["env"]):
        raise ValueError(f"{path}: env must name an environment, not another run file")
    module, colon, name = config["env"].partition(":")
    if module not in BUILT_IN and (beside := _module_file(module, Path(path).parent)):
        config["env"] = f"{beside}{colon}{name}"
    return {"settings": {}, **config}


def resolve(env: EnvironmentLike, /, **settings: Any) -> Environment:
    """`env` is a built-in name, a YAML file, `module[:Class]`, `file.py[:Class]`, a class or an instance."""
    if isinstance(env, Environment):
        return with_settings(env, **settings) if settings else env
    if isinstance(env, type) and issubclass(env, Environment):
        return env(**settings)
    if not isinstance(env, str | os.PathLike):
        raise TypeError(f"expected an environment's name, module, YAML file or class, got {env!r}")
    if is_config(env):
        config = load_config(env)
        return resolve(config["env"], **{**config["settings"], **settings})
    name = os.fspath(env)
    return _find_class(BUILT_IN[name].path if name in BUILT_IN else name)(**settings)


def make(
    env: EnvironmentLike,
    /,
    num_envs: int | None = None,
    device: "str | torch.device" = "auto",
    autoreset: "Autoreset" = "same_step",
    *,
    debug: bool = False,
    stack: int = 1,
    interpret: bool = False,
    **settings: Any,
) -> "Simulator":
    """A simulator of `num_envs` replicas: by default a YAML file's number, or one.

    `env` is a built-in name, a YAML file, `module[:Class]`, `file.py[:Class]`, a class or an instance, and
    `settings` change its settings. `device` is auto, cpu or cuda[:N]. `autoreset` is same_step, next_step or
    disabled. `stack` joins that many of the latest observations. `debug` builds the kernel for a debugger,
    with every check. `interpret` runs rules that are written in Python in CPython, with no compiler, so that
    `breakpoint()` works.

    Raises ValueError for a bad argument or setting, CompileError for bad rules, DeviceError for a device
    that cannot be used, and OutOfMemoryError for a batch that cannot fit.
    """
    from warpenv.sim.simulator import Simulator

    if num_envs is None:
        num_envs = load_config(str(env)).get("num_envs", 1) if is_config(env) else 1
    return Simulator(resolve(env, **settings), num_envs, device, autoreset, debug, stack, interpret)


def built_in_name(env: Environment) -> str | None:
    """The name that `resolve` knows this very class by, if it is a built-in one."""
    path = f"{type(env).__module__}:{type(env).__name__}"
    return next((name for name, built_in in BUILT_IN.items() if built_in.path == path), None)


def _module_file(module: str, folder: Path) -> Path | None:
    plain, dotted = folder / module, folder / module.replace(".", "/")
    candidates = [plain, plain / f"{plain.resolve().name}.py", Path(f"{dotted}.py")]
    return next((path.resolve() for path in candidates if path.suffix == ".py" and path.is_file()), None)


def _load_file(path: Path) -> ModuleType:
    """The module in a file. It may import the files beside it, and is loaded anew once one is edited."""
    name = f"{path.stem}_{hashlib.sha256(bytes(path) + path.read_bytes()).hexdigest()[:8]}"
    if name in sys.modules and all(
        _content(file) == text for file, text in _helper_files.get(name, {}).items()
    ):
        return sys.modules[name]
    for helper in _helper_names:  # another folder may have a helper of the same name
        sys.modules.pop(helper, None)
    _helper_names.clear()
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    sys.modules[name] = loaded = importlib.util.module_from_spec(spec)
    before, folder = set(sys.modules), str(path.parent)
    sys.path.append(folder)  # last, so that it hides nothing that is installed
    try:
        spec.loader.exec_module(loaded)
    except BaseException:
        del sys.modules[name]
        raise
    finally:
        del sys.path[len(sys.path) - 1 - sys.path[::-1].index(folder)]
        files = {each: path.with_name(f"{each}.py") for each in sys.modules.keys() - before}
        helpers = [each for each in files if getattr(sys.modules[each], "__file__", None) == str(files[each])]
        _helper_names.update(helpers)
        _helper_files[name] = {files[each]: _content(files[each]) for each in helpers}
    return loaded


def _content(file: Path) -> bytes | None:
    return file.read_bytes() if file.is_file() else None


def import_module(module: str) -> ModuleType:
    """A module by its name or its file, which is loaded anew once edited. ValueError if there is none."""
    if (
        not module.startswith("warpenv.")
        and module not in sys.modules
        and (path := _module_file(module, Path()))
    ):
        return _load_file(path)
    try:
        if all(word.isidentifier() for word in module.split(".")):
            return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise  # the module exists, and one of its own imports is missing
    raise ValueError(
        f"no environment, module or file is named {module!r}; built in are {', '.join(BUILT_IN)}"
    )


def _find_class(path: str) -> type[Environment]:
    module_name, _, name = path.partition(":")
    module = import_module(module_name)
    classes = {
        key: value
        for key, value in vars(module).items()
        if isinstance(value, type) and issubclass(value, Environment) and value is not Environment
    }
    own = [cls for cls in classes.values() if cls.__module__ == module.__name__] or list(classes.values())
    if name in classes:
        return classes[name]
    if not name and len(own) == 1:
        return own[0]
    raise ValueError(
        f"{path}: name one Environment class as {module_name}:Class; it has {', '.join(classes) or 'none'}"
    )
