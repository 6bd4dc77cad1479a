// All that the generated header and an environment's rules build on.
#pragma once
#include "warpenv/api/agents.cuh"
#include "warpenv/api/masks.cuh"
#include "warpenv/api/ordering.cuh"
#include "warpenv/api/team.cuh"
#include "warpenv/api/tokens.cuh"
#include "warpenv/api/writers.cuh"
#include "warpenv/engine/division.cuh"

using warpenv::atomic_add;
using warpenv::atomic_max;
using warpenv::atomic_min;
using warpenv::clamp;
using warpenv::Random;
using warpenv::Team;
