"""Mistakes in the rules are errors with a line: none touches other memory, raises a signal or hangs."""

import numpy as np
import pytest
import torch

from tests.schema.kernels import simulator
from warpenv import Constant, Group, Parameter, Spec, State
from warpenv.check.vectorising import scalar_phases
from warpenv.errors import CompileError, KernelError
from warpenv.runtime.backends import compilers
from warpenv.runtime.codegen import source
from warpenv.runtime.codegen.guards import guard_divisions, has_open_loop
from warpenv.runtime.plan.layout import Layout
from warpenv.schema import And, Array, Continuous, Discrete, Set

INT_MIN = -(2**31)
TEAMS = pytest.mark.parametrize("team_size", [1, 32], ids=["narrow", "wide"])
SEES = And({"row": Continuous(2), "items": Array(Continuous(1), 3), "bag": Set(Continuous(1), 4)})


def spec_of(step="", observe="", top="", agents=3, **options):
    """`top` is on line 1, `step` starts on line 3, and `observe` follows it. Both run for each `agent`."""
    code = f"""{top}
__device__ bool step(Env& env, Team& team) {{ team.each(env.g, [&](auto agent) {{ const int i = agent.index;
{step}; }}); return false; }}
__device__ void observe(Env& env, Team& team) {{ team.each(env.g, [&](auto agent) {{ {observe}; }}); }}
__device__ void reset(Env& env, Team& team) {{}}"""
    fields = {
        "x": Parameter(int, "g", 2),
        "out": Parameter(int, "g"),
        **{name: Parameter(int, "g") for name in ("a", "b", "which")},
        "real": Parameter(float, "g"),
        "table": Constant(int, value=[5, 6, 7]),
    }
    return Spec(code=code, groups={"g": Group(agents, SEES, Discrete(3, 3))}, fields=fields, **options)


def started(spec, device, num_envs=3):
    sim = simulator(spec, num_envs, device)
    sim.reset(seed=0)
    return sim


def step_once(sim):
    sim.step(sim.sample_actions())
    sim.check_errors()


INDEXED = {
    1: "env.x[i][env.a[i]] = 9",
    2: "env.out[i] = env.table[env.a[i]]",
    3: "env.out[i] = env.g[env.a[i]].action[0]",
    4: "env.out[i] = agent.action[env.a[i]]",
}
WRITTEN = {5: "agent.obs.row[j] = 1", 6: "agent.obs.items[j] = 1", 7: "agent.obs.bag.slot(j) = 1"}
PLACES = {
    1: (3, "x", 2),
    2: (3, "table", 3),
    3: (3, "g", 3),
    4: (3, "g.action", 2),
    5: (4, "obs.g.row", 2),
    6: (4, "obs.g.items", 3),
    7: (4, "obs.g.bag", 4),
}


def switch(cases):
    return "; ".join(f"if (env.which[agent.index] == {n}) {text}" for n, text in cases.items())


@TEAMS
def test_every_kind_of_index_is_checked(back_end, team_size):
    observe = f"int j = env.a[agent.index]; {switch(WRITTEN)}"
    sim = started(spec_of(switch(INDEXED), observe, team_size=team_size), back_end, 67)
    rng = np.random.default_rng(0)
    for which, (line, name, size) in PLACES.items():
        for index in (size, -1, 10**9, INT_MIN):
            replica = int(rng.integers(67))
            sim.data["x"], sim.data["a"], sim.data["which"] = 0, 0, 0
            sim.data["a"][replica, 1], sim.data["which"][replica, 1] = index, which
            message = (
                f"<code>:{line}: index {index} is out of range for {name}, whose axis has {size} entries"
            )
            with pytest.raises(KernelError, match=rf"{message} \(replica {replica}\b"):
                step_once(sim)
            assert not sim.data["x"][torch.arange(67) != replica].any()
    sim.data["a"] = 0
    step_once(sim)


def test_the_first_fault_is_the_one_raised():
    spec = spec_of("if (i == 1500) env.x[i][env.a[i]] = 1", 'env.require(!env.b[0], "later")', agents=2000)
    sim = started(spec, "cpu")
    sim.data["a"][1:], sim.data["b"][1:] = 7, 1
    with pytest.raises(KernelError, match=r"index 7 .* \(replica 1\)"):
        step_once(sim)


@TEAMS
def test_a_search_that_runs_off_the_end_stops(team_size):
    spec = spec_of("int j = 0; while (env.a[j] == 0) ++j; env.out[i] = j", team_size=team_size)
    sim = started(spec, "cpu")
    sim.data["a"][[0, 2], 1] = 1
    with pytest.raises(KernelError, match=r"<code>:3: index 3 is out of range for a.*replica 1"):
        step_once(sim)
    assert sim.data["out"][:, 0].tolist() == [1, 0, 1]  # the other replicas were stepped


def test_an_author_may_give_up_the_check_but_debug_keeps_it():
    spec = spec_of("if (i == 0) env.x[0][env.a[0]] = 9", check_indices=False)
    sim = started(spec, "cpu", 1)
    sim.data["a"] = 2  # within the field, though past its row
    step_once(sim)
    assert sim.data["x"][0, 1, 0] == 9
    debugged = simulator(spec, 1, "cpu", debug=True)
    debugged.restore(sim.snapshot())
    with pytest.raises(KernelError, match="index 2 is out of range for x"):
        step_once(debugged)


@pytest.mark.slow
@pytest.mark.skipif(torch.backends.cpu.get_cpu_capability()[:3] != "AVX", reason="needs masked stores")
@pytest.mark.parametrize(("agents", "team_size"), [(2, 1), (100, 32)])
def test_a_checked_lookup_still_vectorises(agents, team_size):
    spec = spec_of("env.out[i] = env.table[env.a[i]]", agents=agents, team_size=team_size)
    assert not list(scalar_phases(simulator(spec, 1, "cpu").spec))


DIVISIONS = {
    1: "env.out[i] = env.a[i] / env.b[i]",
    2: "env.out[i] = env.a[i] % env.b[i]",
    3: "{ env.out[i] = env.a[i]; env.out[i] /= env.b[i] + 0; }",
    4: "{ env.out[i] = env.a[i]; env.out[i] %= env.b[i]; }",
    5: "env.out[i] = 1 + int64_t(env.a[i]) * 2 / -env.b[i] * 3",
    6: "env.out[i] = SHARE(env.a[i], env.b[i])",
    7: "env.out[i] = Id{env.a[i]} / env.b[i]",
}
DIVIDERS = """#define SHARE(n, parts) ((n) / (parts))
struct Id { int n; __device__ operator int() const { return n; } };
#line 2"""


def truncated(a, b):
    return np.trunc(a / b).astype(np.int64)


@TEAMS
def test_integer_division_is_c_s_unless_it_is_undefined(back_end, team_size):
    spec = spec_of(switch(DIVISIONS), top=DIVIDERS, team_size=team_size)
    sim = started(spec, back_end, 35)
    rng = np.random.default_rng(0)
    a, b = rng.integers(-999, 999, (35, 3)), rng.choice([-7, -1, 1, 2, 30], (35, 3))
    quotient, remainder = truncated(a, b), np.fmod(a, b)
    expected = [quotient, remainder, quotient, remainder, 1 + truncated(2 * a, -b) * 3, quotient, quotient]
    for which, result in zip(DIVISIONS, expected, strict=True):
        sim.data["a"], sim.data["b"], sim.data["which"] = a, b, which
        step_once(sim)
        assert sim.data["out"].tolist() == result.tolist()
        sim.data["b"][33, 2] = 0
        with pytest.raises(KernelError, match=r"<code>:3: integer division by zero \(replica 33\)"):
            step_once(sim)
    sim.data["a"], sim.data["b"], sim.data["which"] = INT_MIN, -1, 2
    with pytest.raises(KernelError, match=r"<code>:3: .*overflows"):
        step_once(sim)


UNUSUAL_DIVISIONS = r"""
#include <stdint.h>  // a / b
enum Parts { TWO = 2 };
constexpr int WHOLE = 12, HALF = WHOLE / TWO;
constexpr float SCALE = 4;
static_assert(WHOLE % HALF == 0 && 1'000 / HALF == 166, "a / b");
struct Pair { float x, y; };
template <class T> __device__ Pair operator/(Pair pair, T by) { return {pair.x / by, pair.y / by}; }
__device__ float2 operator/(float2 v, float by) { return {v.x / by, v.y / by}; }
__device__ Pair& operator/=(Pair& pair, int by) { return pair = pair / by; }
template <class... T> __device__ int chain(T... values) { return (... / values); }
template <int N> struct Row { static constexpr int size = N; };
template <int N, int K> __device__ Row<N / K> split(Row<N>, Row<K>) { return {}; }
#define FOR_INT2(op) __device__ int2 operator op(int2 v, int by) { return {v.x op by, v.y op by}; }
FOR_INT2(/) FOR_INT2(%)
#define SIDE 8
#define CELLS (64 / SIDE)
#if CELLS / SIDE != 1
#error the preprocessor divides too
#endif
template <class T> struct Vec { T x; };
template <class T> __device__ Vec<T> operator/(Vec<T> v, T by) { return {v.x / by}; }
template <class T> __device__ Vec<T>& operator%=(Vec<T>& v, T by) { v.x %= by; return v; }
struct Fixed { int raw; __device__ Fixed(int whole) : raw(256 * whole) {} };
__device__ int operator/(Fixed a, Fixed b) { return a.raw / b.raw; }
__device__ float unusual(int zero, int two) {
  int sizes[WHOLE / HALF] = {'/', R"(/ ")"[0]}, *pointer = &two;
  Pair pair = Pair{8, 16} / two;
  pair /= two;
  float2 v = make_float2(1, 2) / two;
  bool infinite = 1.f / zero > 1e30f;  /* not an integer division */
  float ones = pair.y / SCALE + v.y + infinite + sizes[0] / sizes[1];
  ones *= split(Row<6>(), Row<6>()).size * (make_int2(3, 0) % two).x;
  Vec<int> vec = Vec<int>{6} / two;
  vec %= two;
  struct { unsigned low : 4; } bits{2};
  bits.low /= 2;
  ones *= vec.x * bits.low * (Fixed(2) / two);
  return ones + chain(8, 2, 2) + CELLS / *pointer / sizeof(int);
}
"""


@pytest.mark.filterwarnings("error")
def test_other_uses_of_the_operators_keep_their_meaning(device):
    sim = started(spec_of("env.real[i] = unusual(env.a[i], env.b[i])", top=UNUSUAL_DIVISIONS), device)
    sim.data["b"] = 2
    step_once(sim)
    assert sim.data["real"].unique().tolist() == [1 + 1 + 1 + 1 + 2 + 1]


def test_guarding_keeps_lines_and_inert_text():
    text = 'a /\n b; // c / d\n/* e %\n f */ "g / h" \'%\'\n#include "x/y.h"\n'
    assert guard_divisions(text).replace(" WARPENV_DIVISOR ", "", 1) == text


@pytest.mark.parametrize(
    ("text", "is_open"),
    [
        ("for (int i = 0; i < min(a, b); ++i) x[i] = 0;", False),
        ("for (int k = n - 1; k >= 0; k -= 2) {}", False),
        ("for (float& x : values) {} // while", False),
        ("for (; x[i] > 0; ++i) {}", True),
        ("for (int i = a ? b : c; !found; ++i) {}", True),
        ("for (int i = 0; i < n;) {}", True),
        ("for (;;) {}", True),
        ("do ++i; while (x[i]);", True),
    ],
)
def test_open_ended_loops_are_told_from_counted_ones(text, is_open):
    assert has_open_loop(text) == is_open


def test_min_and_max_take_every_type_of_field(back_end):
    code = """__device__ void reset(Env& env, Team& team) {}
__device__ void observe(Env& env, Team& team) {}
__device__ bool step(Env& env, Team& team) {
  auto term = [&](int i) { return env.values[i]; };
  const int64_t low = team.min(40, term), high = team.max(40, term), at = team.argmin(40, term);
  const uint32_t bits = team.max(40, [&](int i) { return uint32_t(env.values[i]); });
  team.once([&] { env.found[0] = low, env.found[1] = high, env.found[2] = at, env.found[3] = bits; });
  return false;
}"""
    fields = {"values": Parameter(np.int64, 40), "found": State(np.int64, 4)}
    groups = {"g": Group(1, Continuous(1), Discrete(2))}
    sim = started(Spec(code=code, groups=groups, fields=fields, team_size=32), back_end, 2)
    values = np.random.default_rng(0).integers(2**40, 2**62, (2, 40)) * [[1], [-1]]
    sim.data["values"] = values
    step_once(sim)
    expected = [values.min(1), values.max(1), values.argmin(1), (values % 2**32).max(1)]
    assert sim.data["found"].T.tolist() == np.stack(expected).tolist()


@pytest.mark.filterwarnings("error")
def test_unusual_divisions_compile_for_a_gpu():
    try:
        compilers.nvcc()
    except CompileError as error:
        pytest.skip(str(error))
    spec = spec_of("env.real[i] = unusual(env.a[i], env.b[i])", top=UNUSUAL_DIVISIONS)
    text = source.assemble(Layout(simulator(spec, 1, "cpu").spec, "cuda"))
    assert "warpenv_run" in compilers.nvcc_report(text, "sm_90")


def test_rules_that_cannot_take_a_guard_still_run(tmp_path, monkeypatch):
    monkeypatch.setenv("WARPENV_CACHE_DIR", str(tmp_path))
    top = "#define SIDE 8\n#define CELLS (64 / SIDE)\n#define ENOUGH (CELLS > 4)\n"
    top += "#if ENOUGH\nconstexpr int MANY = 1;\n#endif"
    with pytest.warns(UserWarning, match="cannot be checked"):
        sim = started(spec_of("env.out[i] = CELLS / MANY", top=top), "cpu")
    step_once(sim)
    assert sim.data["out"].unique().tolist() == [8]


def test_an_error_in_a_division_is_told_of_the_author_s_text():
    with pytest.raises(CompileError, match=r"rejected the kernel: <code>:1\b"):
        started(spec_of(top="constexpr int NONE = 0, SHARE = 8 / NONE;"), "cpu")


def test_an_index_beyond_32_bits_does_not_wrap_into_range():
    sim = started(spec_of("env.out[int64_t(env.a[i]) << 32] = 1"), "cpu")
    sim.data["a"] = 1
    with pytest.raises(KernelError, match="out of range for out"):
        step_once(sim)
