"""YAML as run files and `--set` use it. PyYAML reads YAML 1.1, in which 030 is 24 and 1e6 is text."""

import re
from typing import IO, Any

import yaml

_INTEGER = re.compile(r"[-+]?[0-9]+$")
_FLOAT = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?$")


class _Loader(yaml.SafeLoader):
    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        """Refuse a repeated key, whose later value would silently replace the earlier one."""
        node, seen = super().compose_mapping_node(anchor), set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise ValueError(f"line {key.start_mark.line + 1} repeats the key {key.value!r}")
                seen.add(key.value)
        return node

    def construct_decimal(self, node: yaml.ScalarNode) -> int:
        return int(node.value) if _INTEGER.match(node.value) else self.construct_yaml_int(node)


_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_decimal)
# What YAML 1.2 reads as a number and 1.1 as text: 08, -.5 and 1e6.
_Loader.add_implicit_resolver("tag:yaml.org,2002:int", _INTEGER, None)
_Loader.add_implicit_resolver("tag:yaml.org,2002:float", _FLOAT, None)


def parse_yaml(text: str | IO[bytes]) -> Any:
    """The plain data in `text`. Raises ValueError for broken YAML or a repeated key."""
    try:
        return yaml.load(text, _Loader)
    except yaml.YAMLError as error:
        raise ValueError(str(error)) from None
