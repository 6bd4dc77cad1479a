"""What the environments whose maps can be drawn as text share: the rows, and an error that shows a cell."""


def rows_of(drawing: str) -> list[str]:
    """Its lines, without a byte order mark, blank lines, or the space around each."""
    return [line.strip() for line in drawing.removeprefix("\ufeff").splitlines() if line.strip()]


def mistake(rows: list[str], row: int, column: int, reason: str) -> ValueError:
    """An error that shows the drawing with a mark under that cell. Its message counts from 1."""
    shown = [*rows[: row + 1], " " * column + "^", *rows[row + 1 :]]
    printable = ["".join(each if each.isprintable() else "?" for each in line) for line in shown]
    return ValueError(
        "\n    ".join([f"row {row + 1}, column {column + 1} of the drawing: {reason}", *printable])
    )
