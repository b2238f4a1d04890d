"""Files whose lines a lesson never quotes: they hold secrets, or no person wrote them."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

_NAME_ONLY = r"""(?xi)
    (?:^|/) (?: \.env[^/]* | \.(?:netrc|npmrc|pypirc|pgpass|htpasswd|my\.cnf) | id_\w+ | go\.sum
              | (?:\.git-)?credentials[^/]* | secrets?\.(?:ya?ml|json|toml|txt|ini) ) $
  | \.(?:env|pem|key|p12|tfvars|lock)$ | -lock\.\w+$
"""


def is_only_named(path: str) -> bool:
    return bool(re.search(_NAME_ONLY, path))


def is_ignored_file(path: str, patterns: Sequence[str]) -> bool:
    """A pattern may match the path, or any end of it from a folder on."""
    parts = path.split("/")
    ends = ["/".join(parts[start:]) for start in range(len(parts))]
    return any(fnmatchcase(end, pattern) for pattern in patterns for end in ends)
