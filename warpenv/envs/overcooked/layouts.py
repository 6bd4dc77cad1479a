"""The benchmark's named kitchens.

The first five are those of Overcooked-AI (Carroll et al., 2019), as JaxMARL 0.2.0 (Apache-2.0) draws them.
The others, with their recipes, are those of JaxMARL's OvercookedV2.
"""

ONION_LAYOUTS = {
    "cramped_room": """
        WWPWW
        OA AO
        W   W
        WBWXW
    """,
    "asymm_advantages": """
        WWWWWWWWW
        O WXWOW X
        W   P   W
        W A PA  W
        WWWBWBWWW
    """,
    "coord_ring": """
        WWWPW
        W A P
        BAW W
        O   W
        WOXWW
    """,
    "forced_coord": """
        WWWPW
        O WAP
        OAW W
        B W W
        WWWXW
    """,
    "counter_circuit": """
        WWWPPWWW
        W A    W
        B WWWW X
        W     AW
        WWWOOWWW
    """,
}
RECIPE_LAYOUTS = {
    "cramped_room_v2": """
        WWPWW
        0A A1
        W   R
        WBWXW
    """,
    "asymm_advantages_recipes_center": """
        WWWWWWWWW
        0 WXR01 X
        1   P   W
        W A PA  W
        WWWBWBWWW
    """,
    "asymm_advantages_recipes_right": """
        WWWWWWWWW
        0 WXW01 X
        1   P   R
        W A PA  W
        WWWBWBWWW
    """,
    "asymm_advantages_recipes_left": """
        WWWWWWWWW
        0 WXW01 X
        1   P   R
        R A PA  W
        WWWBWBWWW
    """,
    "two_rooms": """
        WWWWWB10W
        W   W   R
        P A W A W
        W   W   X
        WWWWWWWWW
    """,
    "two_rooms_both": """
        W01BWB10W
        W   W   R
        P A W A W
        W   W   X
        WWWWWWWWW
    """,
    "long_room": """
        WWWWWWWWWWWWWWW
        B            AP
        0             X
        WWWWWWWWWWWWWWW
    """,
    "fun_coordination": """
        WWWWWWWWW
        0   X   2
        RA  P  AW
        1   B   3
        WWWWWWWWW
    """,
    "more_fun_coordination": """
        WWWWWWWWW
        W   X   W
        RA  P  A1
        0   P   2
        W   B   W
        WWWWWWWWW
    """,
    "fun_symmetries_plates": """
        WWWWWWW
        B  W  0
        R APA X
        B  W  1
        WWWWWWW
    """,
    "fun_symmetries": """
        WWWWBWW
        2  W  0
        R APA X
        2  W  1
        WWWWBWW
    """,
    "fun_symmetries1": """
        WWWWWBWW
        2  WW  0
        R AWPA X
        2  WW  1
        WWWWWBWW
    """,
    "grounded_coord_simple": """
        WW2WWWWW
        W  WB  0
        R ALPA X
        W  WB  1
        WW2WWWWW
    """,
    "grounded_coord_ring": """
        WWW2R2WWW
        W       W
        W WWLWW W
        2 0   B 2
        RAXAP X R
        2 1   B 2
        W WWLWW W
        W       W
        WWW2R2WWW
    """,
    "test_time_simple": """
        WW2WWWWW
        W  WB  0
        R AWPA X
        W  WB  1
        WW2WWWWW
    """,
    "test_time_wide": """
        WWXBWW
        0 A  0
        1    1
        WPWPWW
        3 A  3
        W    W
        WWRWWW
    """,
    "demo_cook_simple": """
        WWWWWR2W0WW
        0      W  B
        W     APA X
        1      W  B
        WWWWWR2W1WW
    """,
    "demo_cook_wide": """
        WWWWBXBWWWW
        WWW0 A 1WWW
        WWWWWPWWWWW
        W    A    W
        0  W3R3W  0
        W1WWWWWWW1W
    """,
}

# Where the kitchen does not ask for every soup that its ingredients can make.
_TWO_PLAIN_SOUPS = (0, 0, 0), (1, 1, 1)
RECIPES = {
    "fun_coordination": ((0, 0, 2), (1, 1, 3)),
    "more_fun_coordination": ((0, 1, 1), (0, 2, 2)),
    "fun_symmetries_plates": _TWO_PLAIN_SOUPS,
    "fun_symmetries": _TWO_PLAIN_SOUPS,
    "fun_symmetries1": _TWO_PLAIN_SOUPS,
    "grounded_coord_simple": _TWO_PLAIN_SOUPS,
    "grounded_coord_ring": _TWO_PLAIN_SOUPS,
    "test_time_simple": _TWO_PLAIN_SOUPS,
    "test_time_wide": _TWO_PLAIN_SOUPS,
    "demo_cook_simple": _TWO_PLAIN_SOUPS,
    "demo_cook_wide": _TWO_PLAIN_SOUPS,
}
