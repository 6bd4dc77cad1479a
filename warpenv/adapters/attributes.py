"""An environment's settings as attributes of an adapter, so that no assignment is ignored."""

from typing import Any, ClassVar

from warpenv.sim.simulator import Simulator


class SettingAttributes:
    """`adapter.gravity` reads a setting, and `adapter.gravity = 5` changes it in every replica.

    Once the constructor has called `_guard_attributes`, an assignment that would have no effect raises
    AttributeError. An invalid value raises ValueError. A user's subclass may add attributes of its own.
    """

    sim: Simulator
    _FIXED: ClassVar[tuple[str, ...]] = ()  # the attributes that only the constructor can act on

    def _guard_attributes(self) -> None:
        self._setting_names = frozenset(type(self.sim.env).model_fields)

    def __getattr__(self, name: str) -> Any:
        if name in vars(self).get("_setting_names", ()):
            return getattr(self.sim.env, name)
        if hasattr(super(), "__getattr__"):  # a torch Module finds its parts this way
            return super().__getattr__(name)  # type: ignore[misc]
        return self.__getattribute__(name)  # raises Python's own error

    def __setattr__(self, name: str, value: Any) -> None:
        own = vars(self)
        if name.startswith("_") or "_setting_names" not in own:
            super().__setattr__(name, value)
        elif name == "sim" or name in self._FIXED:
            raise AttributeError(f"{name} is fixed once a {type(self).__name__} is made: make a new one")
        elif name == "np_random" and not self._is_subclassed():
            raise AttributeError(
                "the rules draw from the simulator's own streams, so assigning np_random would have no "
                "effect: seed them with reset(seed=...)"
            )
        elif name in self._setting_names and name not in own:
            self._change_setting(name, value)
        elif name in own or hasattr(type(self), name) or self._is_subclassed():
            super().__setattr__(name, value)
        else:
            raise self._unknown_attribute(name)

    def _change_setting(self, name: str, value: Any) -> None:
        if name not in self.sim.data:
            raise AttributeError(f"the setting {name} is fixed: make a new one with {name}={value!r}")
        self.sim.data[name] = value

    def _is_subclassed(self) -> bool:
        return not type(self).__module__.startswith(f"{__package__}.")

    def _unknown_attribute(self, name: str) -> AttributeError:
        env = type(self.sim.env)
        return AttributeError(
            f"{env.__name__} has no setting {name!r}, so assigning it would have no effect. "
            f"The settings are {', '.join(env.model_fields)}; the state is changed through .sim.data"
        )
