"""The warehouse, step for step against rware 2.0.0."""

from collections import Counter

import gymnasium
import numpy as np
import pytest
import torch

import warpenv
from tests.grids.comparing import assert_same_distribution, put, state
from tests.trained import trained_player
from warpenv.envs.grids.warehouse import FORWARD, REQUESTED, TASKS, TOGGLE_LOAD, TURN_LEFT

pytestmark = pytest.mark.reference

STEPS = (0, -1), (0, 1), (-1, 0), (1, 0)  # by direction
CROWDED = {"task": "tiny-4ag", "column_height": 1, "num_robots": 12, "num_requests": 2}  # 4 × 10 cells
CROWDED |= {"reward_type": "two_stage", "max_inactivity_steps": 6}
RULES = [
    "wall",
    "standing shelf",
    "follows a carried shelf",
    "behind a standing robot",
    "swap",
    "ring",
    "longer queue wins",
    "tie",
    "loads",
    "nothing to load",
    "unloads",
    "keeps its load in a corridor",
    "delivers",
    "delivers at both goals",
    "unrequested at a goal",
    "paid for putting back",
    "inactive",
    "time limit",
]


def reference_of(settings):
    from rware.warehouse import RewardType

    names = {"num_robots": "n_agents", "num_requests": "request_queue_size"}
    keywords = {names.get(key, key): value for key, value in settings.items() if key != "task"}
    keywords["reward_type"] = RewardType[settings.get("reward_type", "individual").upper()]
    reference = gymnasium.make(
        f"rware:rware-{settings['task']}-v2", disable_env_checker=True, **keywords
    ).unwrapped
    reference.reset(seed=0)
    return reference


def state_of(reference):
    shelves = np.zeros(reference.grid_size, np.int8)
    for shelf in reference.shelfs:
        shelves[shelf.y, shelf.x] = 1 + (shelf in reference.request_queue)
    robots = reference.agents
    return {
        "x": [robot.x for robot in robots],
        "y": [robot.y for robot in robots],
        "direction": [robot.dir.value for robot in robots],
        "loaded": [robot.carrying_shelf is not None for robot in robots],
        "shelves": shelves,
        "t": reference._cur_steps,
        "last_delivery": reference._cur_steps - reference._cur_inactive_steps,
    }


def put_states(sim, references):
    states = [state_of(reference) for reference in references]
    put(sim, **{name: [each[name] for each in states] for name in states[0]})
    put(sim, has_delivered=[[robot.has_delivered for robot in each.agents] for each in references])


def crowd(reference, rng):
    """A new start with the robots packed round the goals or among the shelves, and some of them loaded."""
    from rware.warehouse import Direction

    reference.reset()
    reference._cur_steps = int(rng.choice([0, 496]))
    height, width = reference.grid_size
    centre = reference.goals[0] if rng.random() < 0.5 else (rng.integers(width - 1), rng.integers(height))
    cells = sorted(
        np.ndindex(width, height), key=lambda cell: np.hypot(*np.subtract(cell, centre)) + rng.random()
    )
    ring = [(0, 0, "UP"), (0, -1, "RIGHT"), (1, -1, "DOWN"), (1, 0, "LEFT")]
    facing = {(centre[0] + x, centre[1] + y): Direction[name] for x, y, name in ring if rng.random() < 0.8}
    spare = list(reference.request_queue)
    for robot, i in zip(reference.agents, rng.permutation(reference.n_agents), strict=True):
        robot.x, robot.y = cells[i]
        robot.dir = facing.get(cells[i], robot.dir)
    for robot in sorted(reference.agents, key=lambda robot: cells.index((robot.x, robot.y))):
        here = [shelf for shelf in reference.shelfs if (shelf.x, shelf.y) == (robot.x, robot.y)]
        carried = [each.carrying_shelf for each in reference.agents]
        free = here or [shelf for shelf in (*spare, *reference.shelfs) if shelf not in carried]
        if free and rng.random() < 0.6:
            robot.carrying_shelf = free[0]
            free[0].x, free[0].y = robot.x, robot.y
            robot.has_delivered = reference.reward_type.name == "TWO_STAGE" and rng.random() < 0.5
    reference._recalc_grid()


def ahead_of(robot):
    step_x, step_y = STEPS[robot.dir.value]
    return robot.x + step_x, robot.y + step_y


def fetch(reference, robot, rng):
    """A script: fetch a requested shelf, take it down a corridor to a goal, and put it on a free cell."""
    shelves, load, here = reference.grid[1], robot.carrying_shelf, (robot.x, robot.y)
    if load is None:
        targets = [(shelf.x, shelf.y) for shelf in reference.request_queue]
    elif load in reference.request_queue:
        targets = reference.goals
    else:
        free = ~reference.highways.astype(bool) & np.isin(shelves, (0, load.id))
        targets = [(x, y) for y, x in np.argwhere(free)]
    if rng.random() < 0.1:
        return rng.integers(5)
    if here in targets:
        return TOGGLE_LOAD
    distance, frontier = dict.fromkeys(targets, 0), list(targets)
    for x, y in frontier:
        for cell in ((x + step_x, y + step_y) for step_x, step_y in STEPS):
            inside = 0 <= cell[0] < shelves.shape[1] and 0 <= cell[1] < shelves.shape[0]
            if inside and cell not in distance and (load is None or shelves[cell[::-1]] in (0, load.id)):
                distance[cell] = distance[x, y] + 1
                frontier.append(cell)
    return FORWARD if distance.get(ahead_of(robot), np.inf) < distance.get(here, 0) else TURN_LEFT


def wanted_cells(reference, actions, fired):
    """By the cell of each robot, the cell that it drives at, or its own."""
    height, width = reference.grid_size
    carried = {(robot.x, robot.y) for robot in reference.agents if robot.carrying_shelf}
    wanted = {}
    for robot, action in zip(reference.agents, actions, strict=True):
        here, (x, y) = (robot.x, robot.y), ahead_of(robot)
        wanted[here] = here
        if action == TOGGLE_LOAD and robot.carrying_shelf:
            fired["keeps its load in a corridor" if reference.highways[here[::-1]] else "unloads"] += 1
            fired["paid for putting back"] += robot.has_delivered and not reference.highways[here[::-1]]
        elif action == TOGGLE_LOAD:
            fired["loads" if reference.grid[1, robot.y, robot.x] else "nothing to load"] += 1
        elif action == FORWARD and not (0 <= x < width and 0 <= y < height):
            fired["wall"] += 1
        elif action == FORWARD and here in carried and reference.grid[1, y, x] and (x, y) not in carried:
            fired["standing shelf"] += 1
        elif action == FORWARD:
            wanted[here] = x, y
    return wanted


def count_traffic(wanted, moved, carried, fired):
    for here, there in wanted.items():
        fired["behind a standing robot"] += here != there == wanted.get(there)
        fired["swap"] += here != there and wanted.get(there) == here
        fired["follows a carried shelf"] += here in moved and here in carried and there in carried
        fired["ring"] += here in moved and wanted.get(wanted.get(wanted.get(there))) == here


def queue_length(wanted, cell):
    """Of the longest queue that the robot in this cell heads. It must not be in a ring."""
    return 1 + max((queue_length(wanted, each) for each in wanted if wanted[each] == cell), default=0)


def has_tie(wanted, moved, fired):
    """Whether, at a cell that a robot got, the two longest queues were equal."""
    tie = False
    for winner in moved:
        cell = winner
        for _ in wanted:
            cell = wanted.get(cell)
        rivals = [each for each in wanted if wanted[each] == wanted[winner] and each != winner]
        if rivals and cell is None:  # or else it is in a ring
            level = queue_length(wanted, winner) == max(queue_length(wanted, each) for each in rivals)
            fired["tie" if level else "longer queue wins"] += 1
            tie |= level
    return tie


def step_like(reference, actions, ours, our_deliveries, fired):
    """Step the reference with our draws, and our winners of any tie. Returns what its `step` does."""
    from rware import warehouse

    before = state_of(reference)
    cells = list(zip(before["x"], before["y"], strict=True))
    wanted = wanted_cells(reference, actions, fired)
    moved = {cell for cell, x, y in zip(cells, ours["x"], ours["y"], strict=True) if cell != (x, y)}
    count_traffic(
        wanted, moved, {cell for cell, loaded in zip(cells, before["loaded"], strict=True) if loaded}, fired
    )
    tie = has_tie(wanted, moved, fired) and reference.n_agents > 2
    longest_path, requests = warehouse.nx.algorithms.dag_longest_path, list(reference.request_queue)

    def our_path(graph):
        """Our moves must form a path, and one as long as the reference's own."""
        path = {cell for here in moved if here in graph for cell in (here, wanted[here])}
        assert len(path) == len(longest_path(graph)) == len(longest_path(graph.subgraph(path)))
        return path

    class OurDraws:
        """Picks what we drew, which must be among the reference's candidates."""

        def choice(self, candidates):
            fired["delivers"] += 1
            drawn = [shelf for shelf in candidates if ours["shelves"][shelf.y, shelf.x] == REQUESTED]
            if (
                our_deliveries == 2
            ):  # the first draw may be the shelf at the second goal, which is served at once
                drawn = [shelf for shelf in candidates if (shelf.x, shelf.y) == reference.goals[1]] or drawn
            return drawn[0]

    generator, reference.np_random = reference.np_random, OurDraws()
    deliveries = fired["delivers"]
    with pytest.MonkeyPatch.context() as patch:
        if tie:
            patch.setattr(warehouse.nx.algorithms, "dag_longest_path", our_path)
        result = reference.step(actions.tolist())
    reference.np_random = generator
    assert fired["delivers"] - deliveries == our_deliveries
    at_goals = [shelf for shelf in reference.shelfs if (shelf.x, shelf.y) in reference.goals]
    fired["delivers at both goals"] += our_deliveries == 2
    fired["unrequested at a goal"] += any(shelf not in requests for shelf in at_goals)
    fired["time limit" if reference._cur_steps == 500 else "inactive"] += result[2]
    return result


def play(settings, replicas, steps, fired, crowded=False, player=None, **keywords):
    """Crowded play starts anew every four steps. Otherwise `player` acts, or odd replicas are scripted."""
    sim = warpenv.make("warehouse", replicas, "cpu", "disabled", **settings, **keywords)
    references, rng = [reference_of(settings) for _ in range(replicas)], np.random.default_rng(0)
    for seed, reference in enumerate(references):
        reference.reset(seed=seed)
    for t in range(steps):
        if t == 0 or (crowded and t % 4 == 0):
            sim.reset(seed=t)
            for reference in references if crowded else ():
                crowd(reference, rng)
                reference._cur_inactive_steps = 2
            put_states(sim, references)
            total = np.zeros(replicas)
        weights = [0.05, 0.7, 0.05, 0.05, 0.15] if crowded else None
        actions = rng.choice(5, (replicas, references[0].n_agents), p=weights)
        for replica in () if crowded else range(1, replicas, 2):
            actions[replica] = [
                fetch(references[replica], robot, rng) for robot in references[replica].agents
            ]
        if player:
            actions = player(sim.observe())["robots"].numpy()
        step, data = sim.step(torch.from_numpy(actions)), state(sim)
        deliveries = step.episode["deliveries"].numpy() - total
        total += deliveries
        for replica, reference in enumerate(references):
            ours = {name: data[name][replica] for name in state_of(reference)}
            obs, rewards, done, _, _ = step_like(
                reference, actions[replica], ours, deliveries[replica], fired
            )
            np.testing.assert_equal(ours, state_of(reference))
            np.testing.assert_array_equal(step.obs["robots"][replica], obs)
            assert step.reward["robots"][replica].tolist() == rewards
            assert step.terminated[replica] == done and not step.truncated[replica]


def test_every_rule_fires_and_agrees():
    fired = Counter()
    play({"task": "tiny-2ag"}, 2, 500, fired)
    assert fired["delivers"] > 5 and fired["time limit"] == 2
    play({"task": "tiny-2ag"}, 16, 40, fired, crowded=True)
    play(CROWDED, 16, 48, fired, crowded=True)
    assert [rule for rule in RULES if fired[rule] < 5] == [], fired


def test_trained_play_agrees():
    fired = Counter()
    play({"task": "tiny-2ag"}, 6, 500, fired, player=trained_player("warehouse", 5_000_000))
    assert fired["delivers"] >= 10, fired  # random play would deliver 0.2


@pytest.mark.parametrize(
    "settings",
    [*({"task": task} for task in TASKS), {"task": "tiny-4ag", "reward_type": "global", "sensor_range": 2}],
    ids=lambda settings: "-".join(map(str, settings.values())),
)
def test_each_task_agrees(settings):
    fired = Counter()
    play(settings, 2, 24, fired, crowded=True, interpret=True)
    assert fired["delivers"]
    sim = warpenv.make("warehouse", interpret=True, **settings)
    sim.reset(seed=0)
    start = state_of(reference_of(settings))["shelves"]
    assert Counter(sim.data["shelves"].flatten().tolist()) == Counter(start.flatten().tolist())


def test_starts_have_the_same_distribution():
    sim, reference = warpenv.make("warehouse", 2000, "cpu"), reference_of({"task": "tiny-2ag"})
    sim.reset(seed=0)
    ours, starts = state(sim), []
    for _ in range(2000):
        reference.reset()
        starts.append(state_of(reference))
    theirs = {name: np.array([start[name] for start in starts]) for name in starts[0]}

    def outcomes(data):
        x, y = data["x"].T, data["y"].T
        yield from (*x, *y, *data["direction"].T, *data["loaded"].T)
        yield np.minimum(abs(x[0] - x[1]) + abs(y[0] - y[1]), 12)
        yield np.nonzero(data["shelves"].reshape(2000, -1) == REQUESTED)[1]
        yield np.nonzero(data["shelves"].reshape(2000, -1))[1]

    for our, their in zip(outcomes(ours), outcomes(theirs), strict=True):
        assert_same_distribution(our.tolist(), their.tolist())
