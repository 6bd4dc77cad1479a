"""The random streams in plain Python integers, written from the papers."""

WORD, LONG = 2**32, 2**64
RESETTING, STEPPING = 0, 1


def philox(counter, key):
    a, b, c, d = counter
    low, high = key
    for _ in range(10):
        (high0, low0), (high1, low1) = divmod(0xD2511F53 * a, WORD), divmod(0xCD9E8D57 * c, WORD)
        a, b, c, d = high1 ^ b ^ low, low1, high0 ^ d ^ high, low0
        low, high = (low + 0x9E3779B9) % WORD, (high + 0xBB67AE85) % WORD
    return a, b, c, d


def splitmix(x):
    x = (x + 0x9E3779B97F4A7C15) % LONG
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % LONG
    x = (x ^ x >> 27) * 0x94D049BB133111EB % LONG
    return x ^ x >> 31


def bits(seed, replica, episode, t, stage, phase, item, draw=0):
    """Phases count from 1 in each of an environment's functions."""
    high, low = divmod(splitmix((splitmix(seed) + replica) % LONG), WORD)
    return philox((item, t, episode, draw // 4), (low, (high + 4 * phase + stage) % WORD))[draw % 4]
