"""From an environment to the Spec that is compiled, whichever language its rules are in."""

import inspect
from types import FunctionType

from warpenv.declare.description import BUILT_IN_MEMBERS
from warpenv.declare.environment import Environment
from warpenv.declare.spec import Spec
from warpenv.rules.objects.base import STAGES


def python_spec(env: Environment) -> Spec:
    """The full Spec of an environment whose rules are its methods. Raises ValueError if they are not."""
    spec, name = env.full_spec(), type(env).__name__
    if not spec.has_python_rules:
        raise ValueError(f"the rules of {name} are in C++, and only rules in Python can be interpreted")
    _check_form(env, spec)
    return spec


def _check_form(env: Environment, spec: Spec) -> None:
    """Raise ValueError unless the class has the three methods, and its names leave room for `self`'s own."""
    name = type(env).__name__
    missing = [
        stage for stage in STAGES if not isinstance(inspect.getattr_static(env, stage, None), FunctionType)
    ]
    if missing:
        raise ValueError(
            f"{name} has no method {' and no '.join(missing)}. Rules in Python are the methods reset, step "
            "and observe; for rules in C++, give the Spec source= (a .cu file) or code= (its text)"
        )
    for stage in STAGES:
        parameters = inspect.signature(getattr(env, stage)).parameters.values()
        if needed := [
            each.name for each in parameters if each.default is each.empty and each.kind < each.VAR_POSITIONAL
        ]:
            code = getattr(type(env), stage).__code__
            raise ValueError(
                f"{code.co_filename}:{code.co_firstlineno}: {stage} takes only self, and not "
                f"{', '.join(needed)}. Actions are agent.action, and random numbers come from self.random"
            )
    names = [*spec.fields, *spec.groups]
    if taken := [each for each in {*names, *spec.sizes} if each in ("random", *BUILT_IN_MEMBERS[:-1])]:
        raise ValueError(
            f"a field, setting or group cannot be called {taken[0]!r}: the rules have self.{taken[0]}"
        )
    if twice := spec.fields.keys() & spec.groups.keys():
        raise ValueError(f"{min(twice)!r} names both a group and a field or setting: rename one")


def compiled_spec(env: Environment) -> Spec:
    """The full Spec, with rules in Python translated to C++.

    Raises RulesError for rules that cannot be translated.
    """
    spec = env.full_spec()
    if not spec.has_python_rules:
        return spec
    from warpenv.rules.translator.pipeline import translate  # rules in C++ need not wait for it

    _check_form(env, spec)
    return translate(env, spec)
