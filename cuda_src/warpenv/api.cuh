// All that the generated header and an environment's rules build on.
#pragma once
#include "warpenv/agents.cuh"
#include "warpenv/masks.cuh"
#include "warpenv/team.cuh"
#include "warpenv/tokens.cuh"
#include "warpenv/writers.cuh"

using warpenv::atomic_add;
using warpenv::atomic_max;
using warpenv::atomic_min;
using warpenv::clamp;
using warpenv::Random;
using warpenv::Team;
