"""The rules of Paint in plain Python, sharing no code with the product. It writes logs too."""

import copy
import math
import random

DIRECTIONS = {"UP": (-1, 0), "DOWN": (1, 0), "LEFT": (0, -1), "RIGHT": (0, 1)}
RULES = {"final": (40, 1200, 200, 3), "early": (50, 1001, 100, 1)}


class Illegal(Exception):
    pass


def sign(number):
    return (number > 0) - (number < 0)


def pairs(text):
    numbers = [int(part) for part in text.split(",") if part]
    return list(zip(numbers[::2], numbers[1::2], strict=True))


def require(condition):
    if not condition:
        raise Illegal


class Game:
    """Players are +1 and -1. The map lists its power-ups."""

    def __init__(self, map_string, rules="final"):
        fields = map_string.split("#")
        self.map_string, self.rules = map_string, rules
        ((self.rows, self.cols),) = pairs(fields[0])
        self.at = {1: pairs(fields[1])[0], -1: pairs(fields[2])[0]}
        self.floor = {divmod(i, self.cols) for i, digit in enumerate(fields[3]) if digit == "0"}
        listed = zip(fields[4].split(","), fields[5].split("_"), strict=True)
        self.hills = {int(hill): pairs(cells) for hill, cells in listed if cells}
        self.spawns = [tuple(map(int, entry.split(","))) for entry in fields[7].split("_") if entry]
        self.holder = dict.fromkeys(self.hills, 0)
        self.paint, self.beacon, self.powerup = (dict.fromkeys(self.floor, 0) for _ in range(3))
        self.stamina = {1: 100, -1: 100}
        self.t = self.n = self.mover = 0
        self.spawn()

    def clone(self):
        other = copy.copy(self)
        for name in ("at", "holder", "paint", "beacon", "powerup", "stamina", "spawns"):
            setattr(other, name, getattr(self, name).copy())
        return other

    def held(self, player):
        return list(self.holder.values()).count(player)

    def max_stamina(self, player):
        return 100 + 40 * self.held(player)

    def owned(self, player, cells):
        return [cell for cell in cells if sign(self.paint.get(cell, 0)) == player]

    def around(self, cell, reach):
        span = range(-reach, reach + 1)
        return [near for r in span for c in span if (near := (cell[0] + r, cell[1] + c)) in self.floor]

    def dominates(self, player):
        return bool(self.hills) and self.held(player) >= 0.75 * len(self.hills)

    def someone_dead(self):
        return min(self.stamina.values()) < 0

    def spawn(self):
        while self.spawns and self.spawns[0][0] <= self.t // 2:
            cell = self.spawns.pop(0)[1:]
            if cell in self.floor:
                self.powerup[cell] = 1

    def set_paint(self, cell, layers):
        before, self.paint[cell] = self.paint[cell], layers
        for hill, cells in self.hills.items():
            if cell not in cells or sign(before) == sign(layers):
                continue
            count = {player: len(self.owned(player, cells)) for player in (1, -1)}
            holder = self.holder[hill]
            if holder and count[holder] <= count[-holder]:
                self.holder[hill] = 0
                self.stamina[holder] = min(self.stamina[holder], self.max_stamina(holder))
            for player in (1, -1):
                if (
                    not self.holder[hill]
                    and count[player] >= len(cells) / 2
                    and count[player] > count[-player]
                ):
                    self.holder[hill] = player
                    if self.dominates(player):
                        self.stamina[-player] = -1

    def pay(self, cost):
        require(self.stamina[self.mover] >= cost)
        self.stamina[self.mover] -= cost

    def collect(self):
        me = self.mover
        if self.powerup[self.at[me]]:
            self.powerup[self.at[me]] = 0
            self.stamina[me] = min(self.stamina[me] + 35, self.max_stamina(me))

    def bid(self, first, second, coin):
        self.mover = sign(first - second) or coin
        self.pay(max(first, second))

    def paint_cell(self, cell):
        me, cell = self.mover, tuple(cell)
        require(cell in self.floor and math.dist(cell, self.at[me]) == 1)
        require(sign(self.paint[cell]) != -me and self.beacon[cell] != me)
        self.pay(15)
        self.set_paint(cell, me * min(abs(self.paint[cell]) + 1, 4))

    def move(self, kind, direction, target, place):
        me = self.mover
        self.collect()
        self.pay(10 * self.n)
        if kind == "ERASE":
            self.pay(RULES[self.rules][0])
        if kind == "BEACON_TRAVEL":
            cell = tuple(target)
            require(self.beacon[self.at[me]] == me and self.beacon.get(cell) == me)
            self.n = 0
        else:
            cell = (self.at[me][0] + DIRECTIONS[direction][0], self.at[me][1] + DIRECTIONS[direction][1])
            require(cell in self.floor)
        self.at[me] = cell
        if cell == self.at[-me]:
            self.stamina[me if sign(self.paint[cell]) == -me else -me] = -1
            return
        if kind == "ERASE":
            self.set_paint(cell, 0)
        elif sign(self.paint[cell]) == -me or kind == "BEACON_TRAVEL":
            self.set_paint(cell, self.paint[cell] - sign(self.paint[cell]))
        self.collect()
        if kind == "BEACON_TRAVEL" and sign(self.paint[cell]) != me:
            self.beacon[cell] = 0
        if place:
            self.place_beacon()
        self.n += 1

    def place_beacon(self):
        me, centre = self.mover, self.at[self.mover]
        window = self.around(centre, 1)
        mine = self.owned(me, window)
        require(
            self.rules == "final" and sign(self.paint[centre]) != -me and 3 * len(mine) >= 2 * len(window)
        )
        for cell in mine:
            self.set_paint(cell, self.paint[cell] - me)
        if self.beacon[centre] == -me:
            self.beacon[centre] = 0
        else:
            self.beacon[centre] = me
            self.set_paint(centre, me * min(abs(self.paint[centre]) + math.ceil(len(mine) / 2), 4))

    def play(self, entry):
        if entry["name"] == "Paint":
            self.paint_cell(entry["location"])
        else:
            self.move(entry["move_type"], entry["direction"], entry["beacon_target"], entry["place_beacon"])

    def allows(self, entry):
        try:
            self.clone().play(entry)
        except Illegal:
            return False
        return True

    def end_turn(self):
        self.t, self.n, self.mover = self.t + 1, 0, -self.mover
        self.spawn()
        me, (_, start, interval, step) = self.mover, RULES[self.rules]
        gain = 5 + 2 * len(self.owned(me, self.around(self.at[me], 2)))
        gain += min(len(self.owned(me, self.floor)) // 8, 50)
        if self.t >= start:
            gain = max(gain - step * (1 + (self.t - start) // interval), 0)
        self.stamina[me] = min(self.stamina[me] + gain, self.max_stamina(me))

    def outcome(self):
        """The winner and the reason, or None while the game goes on."""
        for loser in (1, -1):
            if self.stamina[loser] < 0:
                met = "COLLISION" if self.at[1] == self.at[-1] else "STAMINA_LOSS"
                return -loser, "DOMINATION" if self.dominates(-loser) else met
        if self.t == 2000:
            lead = sum(self.holder.values()) or sum(map(sign, self.paint.values()))
            return sign(lead), "TIEBREAK"
        return None

    def entries(self):
        """A paint, a step and an erasing step in each direction, then a trip to each own beacon."""
        r, c = self.at[self.mover]
        entries = [
            {"name": "Paint", "location": [r + down, c + right]} for down, right in DIRECTIONS.values()
        ]
        entries += [move_entry(direction, kind) for kind in ("REGULAR", "ERASE") for direction in DIRECTIONS]
        beacons = sorted(cell for cell in self.floor if self.beacon[cell] == self.mover)
        return entries + [move_entry(-1, "BEACON_TRAVEL", list(cell)) for cell in beacons]


def move_entry(direction, kind="REGULAR", target=(-1, -1), place=False):
    entry = {"name": "Move", "direction": direction, "move_type": kind}
    return entry | {"place_beacon": place, "beacon_target": list(target)}


def listed_powerups(map_string, seed=0, every=3):
    """The same map with a list of power-ups, walls included, in place of random ones."""
    rng, fields = random.Random(seed), map_string.split("#")
    ((rows, cols),) = pairs(fields[0])
    spawns = [f"{turn},{rng.randrange(rows)},{rng.randrange(cols)}" for turn in range(0, 1000, every)]
    return "#".join([*fields[:6], "1", "_".join(spawns)])


def random_turn(game, rng, peaceful):
    """Yield legal entries, which the caller plays. Beacons are favoured, to get them tested."""
    while game.n == 0 or rng.random() < 0.7:
        entry = rng.choice(game.entries())
        if entry["name"] == "Move" and game.allows(entry | {"place_beacon": True}) and rng.random() < 0.7:
            entry["place_beacon"] = True
        trial = game.clone()
        try:
            trial.play(entry)
        except Illegal:
            continue
        if not (peaceful and trial.someone_dead() and rng.random() < 0.99):
            yield entry


def record(map_string, turns=None, *, rules="final", seed=0, bids=(7, 7), coin=-1, peaceful=0, limit=2000):
    """The log of a game: the given turns, or random ones that avoid deaths for `peaceful` turns.

    A game that is cut short is lost on time by the player on turn.
    """
    rng, game = random.Random(seed), Game(map_string, rules)
    grid = [[(r, c) for c in range(game.cols)] for r in range(game.rows)]
    hill_of = {cell: hill for hill, cells in game.hills.items() for cell in cells}
    log = {"p1_bid": bids[0], "p2_bid": bids[1], "map_string": map_string}
    log["walls"] = [[cell not in game.floor for cell in row] for row in grid]
    log["hill_mapping"] = [[hill_of.get(cell, 0) for cell in row] for row in grid]
    seen = {}

    def frame(actions, mover):
        values = {"actions": actions, "parity_playing": mover}
        for name, player in (("p1", 1), ("p2", -1)):
            values[f"{name}_loc"] = list(game.at[player])
            values[f"{name}_stamina"] = game.stamina[player]
            values[f"{name}_max_stamina"] = game.max_stamina(player)
        for name in ("paint", "beacon", "powerup", "hill"):
            state = game.holder if name == "hill" else getattr(game, name)
            values[f"{name}_updates"] = {
                str(key if name == "hill" else key[0] * game.cols + key[1]): bool(new)
                if name == "powerup"
                else new
                for key, new in state.items()
                if new != seen.get(name, {}).get(key, 0)
            }
            seen[name] = state.copy()
        for key, value in values.items():
            log.setdefault(key, []).append(value)

    frame("NONE", 0)
    game.bid(*bids, coin)
    outcome = None
    while not outcome and game.t < (limit if turns is None else len(turns)):
        mover, played, legal = game.mover, [], True
        try:
            for entry in random_turn(game, rng, game.t < peaceful) if turns is None else turns[game.t]:
                played.append(entry)
                game.play(entry)
                if game.someone_dead():
                    break
            else:
                legal = game.n > 0
                game.end_turn()
        except Illegal:
            legal = False
        frame(played, mover)
        outcome = game.outcome() or (None if legal else (-mover, "INVALID_TURN"))
    winner, reason = outcome or (-game.mover, "TIMEOUT")
    return log | {"result": {1: "PLAYER_1", -1: "PLAYER_2", 0: "TIE"}[winner], "reason": reason}
