"""Both games of Tag in plain numpy, one replica at a time, with the taggers at any ids."""

import numpy as np

F = np.float32
MOVES = np.array([(0, 0), (1, 0), (-1, 0), (0, 1), (0, -1)])
TIE = 1e-4  # distances closer than this may come out in either order


def nearest(x, y, seeks, is_target, k, within=np.inf):
    """(k, points) ids by brute force, padded with −1."""
    found = np.full((k, len(x)), -1)
    finite = np.isfinite(x) & np.isfinite(y)
    for i in np.flatnonzero(seeks & finite):
        squared = (x - x[i]) ** 2 + (y - y[i]) ** 2
        others = np.flatnonzero(is_target & finite & (squared < F(within) ** 2))
        others = others[others != i]
        best = others[np.argsort(squared[others], kind="stable")[:k]]
        found[: len(best), i] = best
    return found


class GridWorld:
    def __init__(self, env, x, y):
        self.env, self.t, self.x, self.y = env, 0, np.array(x), np.array(y)

    def step(self, actions):
        env = self.env
        self.t += 1
        rewards = np.zeros(len(actions))
        for i, (dx, dy) in enumerate(MOVES[actions]):
            if 0 <= self.x[i] + dx <= env.grid_length and 0 <= self.y[i] + dy <= env.grid_length:
                self.x[i] += dx
                self.y[i] += dy
            else:
                rewards[i] -= env.wall_hit_penalty
        *taggers, runner = zip(self.x, self.y, strict=True)
        tag = runner in taggers
        rewards[:-1] += env.tag_reward_for_tagger if tag else -env.step_cost_for_tagger
        rewards[-1] += -env.tag_penalty_for_runner if tag else env.step_cost_for_tagger
        return rewards, tag or self.t == env.episode_length

    def observe(self):
        x, y = self.x / self.env.grid_length, self.y / self.env.grid_length
        time, own = self.t / self.env.episode_length, np.eye(len(x))
        if self.env.use_full_observation:
            return np.array([[*x, *y, *own[-1], *row, time] for row in own])
        chaser = np.argmin((self.x[:-1] - self.x[-1]) ** 2 + (self.y[:-1] - self.y[-1]) ** 2)
        opponents = [-1] * (len(x) - 1) + [chaser]
        return np.array([[x[i], y[i], x[j], y[j], own[-1, i], time] for i, j in enumerate(opponents)])


class ContinuousTag:
    FIELDS = ("x", "y", "speed", "acceleration", "direction", "in_game")

    def __init__(self, env, is_tagger, state, t=0):
        self.env, self.is_tagger, self.t = env, np.asarray(is_tagger, bool), t
        self.state = {name: np.array(state[name], F) for name in self.FIELDS}
        self.present = self.state["in_game"] == 1
        self.accelerations = self.table(
            env.min_acceleration, env.max_acceleration, env.num_acceleration_levels
        )
        self.turns = self.table(env.min_turn, env.max_turn, env.num_turn_levels)
        self.close_call = False  # a wall hit or a tag of the last step hung on rounding

    @staticmethod
    def table(low, high, levels):
        return np.insert(np.linspace(float(F(low)), float(F(high)), levels), 0, 0).astype(F)

    def step(self, actions):
        env, s, taggers = self.env, self.state, np.flatnonzero(self.is_tagger)
        self.t += 1
        self.present = s["in_game"] == 1
        g, length = s["in_game"].copy(), F(env.grid_length)
        cap = F(env.max_speed) * np.where(
            self.is_tagger, F(env.skill_level_tagger), F(env.skill_level_runner)
        )
        s["direction"] = g * ((s["direction"] + self.turns[actions[:, 1]]) % F(2 * np.pi))
        s["acceleration"] += self.accelerations[actions[:, 0]]
        s["speed"] = g * np.clip(s["speed"] + s["acceleration"], 0, cap)
        s["acceleration"][(s["speed"] == 0) | (s["speed"] == cap)] = 0
        landing = np.array([s["x"], s["y"]]) + s["speed"] * np.array(
            [np.cos(s["direction"]), np.sin(s["direction"])]
        )
        s["x"], s["y"] = np.clip(landing, 0, length)
        outside = abs(landing - length / 2).max(0) - length / 2
        self.close_call = ((abs(outside) < TIE) & (s["speed"] > 0)).any()
        hits_wall = ((landing < 0) | (landing > length)).any(0)
        by_role = np.where(self.is_tagger, env.step_penalty_for_tagger, env.step_reward_for_runner)
        rewards = g * (by_role + env.edge_hit_penalty * hits_wall)

        for runner in np.flatnonzero(self.present & ~self.is_tagger):
            distances = self.distances(runner)[taggers]
            self.close_call |= abs(distances.min() - env.tagging_distance * length) < TIE
            if distances.min() < env.tagging_distance * length:
                rewards[runner] += env.tag_penalty_for_runner
                rewards[taggers[distances.argmin()]] += env.tag_reward_for_tagger
                s["in_game"][runner] = not env.runner_exits_game_after_tagged
        running = (s["in_game"] == 1) & ~self.is_tagger
        if self.t == env.episode_length:
            rewards[running] += env.end_of_game_reward_for_runner
        return rewards, self.t == env.episode_length or not running.any()

    def distances(self, i):
        x, y = self.state["x"].astype(float), self.state["y"].astype(float)
        return np.hypot(x - x[i], y - y[i])

    def seen_by(self, i):
        """The ids in agent i's slots, and whether rounding could change them."""
        others = np.delete(np.arange(len(self.present)), i)
        if self.env.use_full_observation:
            return others, False
        others, k = others[self.present[others] & self.present[i]], self.env.num_other_agents_observed
        others = others[np.argsort(self.distances(i)[others], kind="stable")][: k + 1]
        apart = (np.diff(self.state["x"][others]) != 0) | (np.diff(self.state["y"][others]) != 0)
        return others[:k], (apart & (np.diff(self.distances(i)[others]) < TIE)).any()

    def observe(self):
        env, agents = self.env, len(self.present)
        slots = agents - 1 if env.use_full_observation else env.num_other_agents_observed
        scales = [env.grid_length * np.sqrt(2)] * 2 + [env.max_speed + 1e-10] * 2 + [2 * np.pi]
        scaled = np.array([self.state[name] for name in self.FIELDS[:5]]) / np.array(scales)[:, None]
        blocks = np.zeros((agents, 7, slots))
        for i in range(agents):
            others, _ = self.seen_by(i)
            differences = (scaled[:, others] - scaled[:, [i]]) * self.present[i]
            blocks[i, :, : len(others)] = [*differences, self.is_tagger[others], self.present[others]]
        return np.column_stack([blocks.reshape(agents, -1), self.present * self.t / env.episode_length])
