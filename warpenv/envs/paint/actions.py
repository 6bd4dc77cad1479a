"""The choices of Paint's first branch of actions, as cuda_src/paint.cu numbers them."""

END_TURN = 0
# Each of these three is the first of four choices, one for each of the board's DIRECTIONS.
PAINT = 1
MOVE = 5
ERASE = 9
TRAVEL = 13
PLACE_BEACON = 14
FORFEIT = 15  # only without masks

MAX_BID = 100  # the third branch's last choice
