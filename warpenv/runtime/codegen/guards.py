"""What the checks need from the text of the rules: guarded divisions, and word of any open-ended loop."""

import re

# Text in which an operator means nothing, or cannot be guarded.
_INERT = r"""
    //(?:\\\n|[^\n])*                                        # comments
  | /\*.*?\*/
  | (?:u8|[uUL])?R"(?P<fence>[^(\s]{0,16})\(.*?\)(?P=fence)"  # strings and characters
  | "(?:\\.|[^"\\\n])*"
  | '(?:\\.|[^'\\\n])*'
  | ^[ \t]*\#(?![ \t]*define\b)(?:\\\n|/\*.*?\*/|[^\n])*     # directives, apart from a macro's definition
"""
_WORD = r"""
    operator\s*[/%](?![/*])
  | [/%]=?\s*[,)]                                            # an operator as a macro's argument
  | [/%]\s*\.\.\. | \.\.\.\s*[/%](?![/*])                    # fold expressions
  | \.?\d(?:'?[\w.])*                                        # a number, in which ' parts the digits
  | \w+
"""
_DEFINITION = r"^[ \t]*\#[ \t]*define\b(?:\\\n|[^\n])*"
_FLAGS = re.VERBOSE | re.DOTALL | re.MULTILINE
_SAFE_DIVISOR = re.compile(r"\s*(?:[1-9]|0?\.\d)")  # a literal that is positive, or a float

_BLANKED = re.compile(rf"(?P<inert>{_INERT}) | {_WORD}", _FLAGS)
_LOOP = re.compile(r"\b(?:while|goto)\b|\bfor\s*\((?P<header>[^{};]*(?:;[^{};]*){0,2})")
_COUNTED = re.compile(
    r"""
      [^;]*; \s*(\w+)\s*[<>][^;|]*; \s*(?:(?:\+\+|--)\s*\1\b | \1\s*[-+][-+=])  # …; i < limit; ++i
    | [^;=]*[^:;]:[^:]                                                          # item : range
    """,
    re.VERBOSE,
)


def guard_divisions(text: str) -> str:
    """`text` with each divisor marked for cuda_src/warpenv/engine/division.cuh. Lines keep their numbers."""
    # `#if` could not evaluate a guarded macro, so those of a file that tests them stay as they are.
    macros = set(re.findall(r"^[ \t]*#[ \t]*define[ \t]+(\w+)", text, re.MULTILINE))
    conditions = " ".join(re.findall(r"^[ \t]*#[ \t]*(?:el)?if\b.*", text, re.MULTILINE))
    skipped = [_DEFINITION] if macros & set(re.findall(r"\w+", conditions)) else []
    token = re.compile("|".join([*skipped, _INERT, _WORD, "(?P<division>[/%]=?)"]), _FLAGS)

    def guarded(found: re.Match[str]) -> str:
        operator = found["division"]
        if not operator:
            return found[0]
        if operator.endswith("="):
            return f"{operator} WARPENV_DIVISOR = "
        if _SAFE_DIVISOR.match(text, found.end()):
            return operator
        return f"{operator} WARPENV_DIVISOR->* "

    return token.sub(guarded, text)


def has_open_loop(text: str) -> bool:
    """Whether some loop's end may depend on what its body reads, as a search's does."""
    code = _BLANKED.sub(lambda found: " " if found["inert"] else found[0], text)
    return any(not _COUNTED.match(loop["header"] or "") for loop in _LOOP.finditer(code))
