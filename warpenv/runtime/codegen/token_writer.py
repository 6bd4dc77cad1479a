"""The C++ type through which a kernel writes a Tokens observation (cuda_src/warpenv/api/tokens.cuh)."""

from warpenv.runtime.codegen import cpp
from warpenv.runtime.codegen.definitions import Definitions
from warpenv.schema import Alphabet, Names, Numbers, Tokens


def token_writer(tokens: Tokens, definitions: Definitions, path: str) -> str:
    """Define the writer of `tokens`, which faults call `path`, and return its name."""
    cpp.check_distinct(tokens.slices, path)
    names = {each: definitions.struct("names", _constants(each, path)) for each in tokens.alphabets}
    members, built = [], []
    for name, segment in tokens.segments:
        alphabet = segment.alphabet
        features = ", ".join(
            f"TokenFeature<{feature.low if isinstance(feature, Numbers) else 0}, {len(feature)}>"
            for _, feature in alphabet.features
        )
        kind = f"Token<{names[alphabet]}, {tokens.offset(name)}, {features}>"
        if segment.shape:
            kind = f"TokenArray<{names[alphabet]}, {kind}, {', '.join(map(str, segment.shape))}>"
        word = cpp.identifier(name)
        members.append(f"{definitions.alias(kind)} {word};")
        built.append(f"{word}(at.from({tokens.slices[name].start}, {cpp.string(f'{path}.{name}')}))")
    constructor = (
        f"WARPENV_FN {definitions.next_name('tokens')}(warpenv::Cursor<int> at) : {', '.join(built)} {{}}"
    )
    return definitions.struct("tokens", [*members, constructor])


def _constants(alphabet: Alphabet, path: str) -> list[str]:
    """A constant for each named value: `name`, or `feature_name` where the features are named."""
    values = [
        (f"{prefix}_{name}" if prefix else name, place)
        for prefix, feature in alphabet.features
        if isinstance(feature, Names)
        for place, name in enumerate(feature.names)
    ]
    cpp.check_distinct(
        ["set", "fill", "size", *(name for name, _ in values)], f"{path}, alphabet {alphabet.name!r}"
    )
    return [f"static constexpr int {cpp.identifier(name)} = {place};" for name, place in values]
