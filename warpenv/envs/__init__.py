"""The built-in environments, and the commands that they bring."""

from warpenv.catalogue import BUILT_IN, COMMANDS, BuiltIn

BUILT_IN |= {
    "covid": BuiltIn("warpenv.envs.covid.environment:Covid", "warpenv/Covid-v0"),
    "cartpole": BuiltIn("warpenv.envs.classic.cartpole:CartPole", "warpenv/CartPole-v1", 500, 475.0),
    "acrobot": BuiltIn("warpenv.envs.classic.acrobot:Acrobot", "warpenv/Acrobot-v1", 500, -100.0),
    "mountain_car": BuiltIn(
        "warpenv.envs.classic.mountain_car:MountainCar", "warpenv/MountainCar-v0", 200, -110.0
    ),
    "mountain_car_continuous": BuiltIn(
        "warpenv.envs.classic.mountain_car:MountainCarContinuous",
        "warpenv/MountainCarContinuous-v0",
        999,
        90.0,
    ),
    "pendulum": BuiltIn("warpenv.envs.classic.pendulum:Pendulum", "warpenv/Pendulum-v1", 200),
    "foraging": BuiltIn("warpenv.envs.grids.foraging:Foraging", "warpenv/Foraging-v0"),
    "warehouse": BuiltIn("warpenv.envs.grids.warehouse:Warehouse", "warpenv/Warehouse-v0"),
    "economy": BuiltIn("warpenv.envs.economy.environment:Economy", "warpenv/Economy-v0"),
    "hanabi": BuiltIn("warpenv.envs.hanabi.environment:Hanabi", "warpenv/Hanabi-v0"),
    "mpe_spread": BuiltIn("warpenv.envs.mpe.spread:MpeSpread", "warpenv/MpeSpread-v0", 25),
    "mpe_tag": BuiltIn("warpenv.envs.mpe.tag:MpeTag", "warpenv/MpeTag-v0", 25),
    "mpe_speaker_listener": BuiltIn(
        "warpenv.envs.mpe.talking:MpeSpeakerListener", "warpenv/MpeSpeakerListener-v0", 25
    ),
    "mpe_reference": BuiltIn("warpenv.envs.mpe.talking:MpeReference", "warpenv/MpeReference-v0", 25),
    "overcooked": BuiltIn("warpenv.envs.overcooked.v1:Overcooked", "warpenv/Overcooked-v0"),
    "overcooked_v2": BuiltIn("warpenv.envs.overcooked.v2:OvercookedV2", "warpenv/OvercookedV2-v0"),
    "paint": BuiltIn("warpenv.envs.paint.environment:Paint", "warpenv/Paint-v0"),
    "smax": BuiltIn("warpenv.envs.smax.environment:Smax", "warpenv/Smax-v0"),
    "tag_continuous": BuiltIn("warpenv.envs.tag.continuous:TagContinuous", "warpenv/TagContinuous-v0"),
    "tag_gridworld": BuiltIn("warpenv.envs.tag.gridworld:TagGridWorld", "warpenv/TagGridWorld-v0"),
}
COMMANDS |= {
    "calibrate": "warpenv.envs.covid.command:calibrate_command",
    "tokenize": "warpenv.envs.paint.command:tokenize_command",
}
