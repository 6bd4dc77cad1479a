"""Names in the `Env` of rules that were translated from Python. It is flat: a cursor for each array."""

import re


def member_name(kind: str, *names: str | None) -> str:
    """The member for the author's name, or names. No keyword, macro or other member can be spelt like it."""
    words = (
        re.sub(r"\W", lambda found: f"_x{ord(found[0]):x}_", name, flags=re.ASCII) for name in names if name
    )
    return f"{kind}_{'_of_'.join(reversed(list(words)))}"
