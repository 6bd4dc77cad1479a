"""What a kitchen is made of, and the numbers that stand for it in the fields."""

# Directions, and the step that each takes. Row 0 is at the top.
UP, DOWN, RIGHT, LEFT = range(4)
ROW_STEP, COLUMN_STEP = (-1, 1, 0, 0), (0, 0, 1, -1)

# Stations: what is built on a cell. The pile of ingredient k is FIRST_PILE + k.
FLOOR, COUNTER, SERVING, POT, INDICATOR, BUTTON, PLATE_PILE, FIRST_PILE = range(8)

# An item is what a chef, a counter or a pot holds, and is the sum of its parts. It has one bit for a plate,
# one for being cooked, and then two for the count of each ingredient. A recipe is the sum of its ingredients.
NOTHING, PLATE, COOKED = 0, 1, 2
DISH = PLATE + COOKED
POT_SIZE = 3  # ingredients
COOKING_TIME = 20  # steps


def ingredient(kind: int) -> int:
    """The item that is one ingredient of this kind."""
    return 4 << 2 * kind


def count_in(item: int, kind: int) -> int:
    """How many ingredients of this kind an item or a recipe has."""
    return (item >> 2 + 2 * kind) & 3
