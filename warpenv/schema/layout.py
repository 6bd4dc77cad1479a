def describe(element: object) -> str:
    return repr(element)
