#pragma once

constexpr float PI = 3.14159265f;

// The same direction, from −π to π.
__device__ float wrap_angle(float angle) { return fmaf(-2 * PI, floorf(fmaf(angle, 0.5f / PI, 0.5f)), angle); }
