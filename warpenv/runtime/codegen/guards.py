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
_FLAGS = re.VERBOSE | re.DOTALL | re.MULTILINE
_TOKEN = re.compile(rf"(?P<inert>{_INERT}) | {_WORD} | (?P<division>[/%]=?)", _FLAGS)
_CONDITION = re.compile(r"^[ \t]*#[ \t]*(?:el)?if\b(.*)", re.MULTILINE)
_DEFINITION = re.compile(r"^[ \t]*#[ \t]*define[ \t]+(?P<name>\w+)(?:\\\n|.)*", re.MULTILINE)
_LITERAL = r"\s*(?:[1-9]|0?\.\d)"  # the start of one that is positive, or a float
_SAFE_DIVISOR = re.compile(_LITERAL)
_SAFE_RIGHT_SIDE = re.compile(rf"{_LITERAL}[\w.']*\s*[;,)] | \s*\{{", re.VERBOSE)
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
    # A macro that `#if` evaluates is a constant, and the preprocessor could not read its guard.
    tested = set(re.findall(r"\w+", " ".join(_CONDITION.findall(text))))
    constants = [found.span() for found in _DEFINITION.finditer(text) if found["name"] in tested]

    def guarded(found: re.Match[str]) -> str:
        operator = found["division"]
        if not operator or any(start <= found.start() < end for start, end in constants):
            return found[0]
        if operator in ("/", "%") and not _SAFE_DIVISOR.match(text, found.end()):
            return f"{operator} WARPENV_DIVISOR "
        if operator in ("/=", "%=") and not _SAFE_RIGHT_SIDE.match(text, found.end()):
            return f"{operator} WARPENV_DIVISOR_IS "
        return found[0]

    return _TOKEN.sub(guarded, text)


def without_guards(source: str) -> str:
    """A whole source in which the marks of `guard_divisions` come to nothing."""
    return f"#define WARPENV_UNGUARDED\n{source}"


def has_open_loop(text: str) -> bool:
    """Whether some loop's end may depend on what its body reads, as a search's does."""
    code = _TOKEN.sub(lambda found: " " if found["inert"] else found[0], text)
    return any(not _COUNTED.match(loop["header"] or "") for loop in _LOOP.finditer(code))
