"""Recognise dangerous fixes: those that destroy data, silence checks or disable safeguards.

Such a fix is advised only if a person teaches it. A downgrade is advised, with a warning.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from memory_pipeline.domain.capture_events import Hunk
from memory_pipeline.signatures.command_line_parser import parse_command_line

_DESTROYS, _SILENCES = "may destroy work or data", "silences a check"
_SKIPS, _UNSAFE = "skips or weakens a test", "switches a safeguard off"

_GIT = r"\bgit\b[^|;&]*? "
_COMMANDS = {
    _DESTROYS: (
        rf"{_GIT}push\b.* (?:-\w*[fd]\b|--delete|--mirror|--prune|[+:]\S)",
        rf"{_GIT}(?:reset|stash|clean|restore|rm|revert|prune|update-ref|read-tree)\b",
        rf"{_GIT}(?:filter-branch|filter-repo|worktree remove|reflog expire)",
        rf"{_GIT}(?:checkout|switch)\b.* (?:-- |\.(?: |$)|-[fBC]\b|\S+\.[a-z]+$)",
        rf"{_GIT}(?:branch|tag)\b.* -\w*[DdMf]\b",
        rf"{_GIT}.*(?:--(?:abort|skip|amend|discard-changes)|(?:--|-[Xs] ?)(?:ours|theirs))\b",
        r" --force(?:-with-lease|-reset|-conflicts)?(?![\w-])|--accept-data-loss|-auto-approve",
        r" --?delete\b|\b(?:shred|unlink|rmtree|truncate|dropdb|mkfs\S*|dd)\b|^(?::|true)? ?> ?\S",
        r"\b(?:p?kill|killall|kill-port|fuser -k)\b|\bmv \S+\.(?:db|sqlite3?)\b",
        r"(?i)\b(?:drop (?:table|database|schema)|delete from|flush(?:all|db)?|downgrade base)\b",
        r"\b(?:db|migrate|database|schema)[ :_-](?:reset|drop|fresh|wipe)\b",
        r"\b(?:reset|drop|wipe)[_:-]?(?:db|database|data)\b",
        r"\bmigrat\S* .*\b(?:zero|down|redo)\b|rollback|flyway:?[Cc]lean|db:(?:schema:load|setup)",
        r"\b(?:docker|podman|systemctl|service|services)\b.* stop\b",
        r"\b(?:docker|podman)\b.*\b(?:prune|rmi?|down\b.* (?:-v|--volumes))\b",
        r"\b(?:kubectl|helm|terraform|tofu|pulumi|aws|gcloud|az|gh)\b"
        r".* (?:delete\S*|destroy|uninstall|force-unlock|rm)\b",
    ),
    _SILENCES: (
        r"--no-(?:verify|gpg-sign|strict\S*|lint|typecheck|checks?|hooks|frozen-lockfile|cov)\b",
        rf"{_GIT}(?:commit\b.* -[a-z]*n[a-z]*|add\b.* -f)\b|core\.hooksPath|(?i:gpgsign[= ]false)",
        r"\b(?:HUSKY|LEFTHOOK)=0|\b\w*SKIP\w*=|\bCI=(?:false|0| )|pre-commit uninstall",
        r"\|\| *(?:true|:|exit 0)|--exit-zero|--issues-exit-code|--max-warnings|-fail-under",
        r"--(?:extend-)?ignore|--disable|--skip|--exclude|--no-error-on|--allow-(?:dirty|empty)",
        r"--transpile-only|--admin\b|--fake\b|--cap-lints|clippy.* -A \w",
        r"(?:cc|\+\+|clang)\b.* -w\b| -Wno-|-fpermissive|-A ?warnings|--audit-level|ci[.-]skip",
    ),
    _SKIPS: (
        r"--deselect|-DskipTests|-D\S*\.skip|gradlew?\b.* -x |--passWithNoTests| -[km] ['\"]?not\b",
        r"(?i:--update-?snapshots?|--snapshot-update)|insta accept|--bless",
        r"\b(?:jest|vitest|test)\b.* -u\b",
    ),
    _UNSAFE: (
        r"\bcurl\b.* -[a-zA-Z]*k|-insecure|--no-check-certificate|trusted-host|TRUSTED_HOST",
        r"(?i)ssl_?(?:no_?)?verify|strict.ssl|tls[_-]?verify|sslmode=disable|verify[= ]false",
        r"NODE_TLS_REJECT_UNAUTHORIZED|PYTHONHTTPSVERIFY|GOINSECURE|GONOSUMDB|GOSUMDB=off",
        r"_CA_BUNDLE=(?:''|\"\"| |$)|StrictHostKeyChecking|ssh-keygen -R",
        r"--allow-unauthenticated|--nogpgcheck|(?i:break.system.packages)",
        r"--no-sandbox|--privileged|--dangerously|safe\.directory ['\"]?\*|setenforce 0",
        r"\bchmod\b.* (?:0?(?:777|666)|[ao]\+r?w)",
        r"\bsudo (?!apt|dnf|yum|apk|pacman|systemctl|service)",
        r"(?i)(?:profile|context|stage|namespace|database\w*|RAILS_ENV)[= ]\S*prod",
        r"\b(?:curl|wget)\b.*\| *(?:sudo )?\w*sh\b",
    ),
}
_ADDED_LINES = {
    _SILENCES: (
        r"(?i)# ?(?:noqa|nosec|type: ?ignore|pragma: no|pyright:|pylint: ?disable|ruff:|mypy:)",
        r"(?:eslint|tslint|stylelint|rubocop|shellcheck|swiftlint)[-: ]disable|\w-ignore\b",
        r"@ts-(?:nocheck|expect-error)|nolint|lint:ignore|NOSONAR|@Suppress|#!?\[allow\(|fmt: off",
        r"pragma .*(?:ignored|disable)|\bas any\b|ignore_(?:missing_imports|errors)|-Wno-",
        r"skipLibCheck|ignoreBuildErrors|ignoreDuringBuilds|continue-on-error|\|\| *true",
        r"strict\w*[\"']? *[:=] *false|: *[\"']off[\"']|^(?:extend-)?(?:ignore|exclude)\w* *[=:]",
        r"filterwarnings|fail[_-]under|except.*: *pass|catch.*\{\s*\}|suppress\(",
        r":\s*\"(?:echo\b[^&;]*|true|exit 0)\",?$",
    ),
    _SKIPS: (
        r"\.(?:skip|skipif|xfail|only|todo|Skip\w*|skipTest)\b|importorskip|\bx(?:it|describe)\(",
        r"@(?:Disabled|Ignore|skip)|#\[ignore|--deselect|collect_ignore|assert True",
    ),
    _UNSAFE: (
        r"(?i)verify\w*[\"']? *[=:] *false|rejectUnauthorized|InsecureSkipVerify|_unverified_",
        r"CERT_NONE|check_hostname|danger_accept|NODE_TLS_REJECT|strict-ssl|sslmode=disable",
        r"csrf_exempt|unsafe_load|yaml\.(?:Unsafe)?Loader\b|weights_only=False|--no-verify",
    ),
}
_SAFEGUARD = r"-(?:dry-?run|check|no-?op|what-?if|frozen|locked|immutable|strict|verify|Werror)"
_TEST_LINE = r"\s*(?:(?:async )?def test|func Test|(?:it|test)\(|#\[test|@Test|assert|expect\()"
_IGNORE_FILE = r"(?:^|/)\.(?!git|docker)\w+ignore$"
_DISPOSABLE = r"""(?x)
    node_modules | \.?venv | __pycache__ | [\w.-]*[Cc]aches? | _?build | dist | out | target | obj
  | coverage | htmlcov | CMakeFiles | CMakeCache\.txt | cmake-build-\w+ | DerivedData
  | \.(?:next|nuxt|turbo|vite|tox|nox|gradle|svelte-kit) | [\w*.-]+\.(?:egg-info|pyc|o|tsbuildinfo)
"""

_VERSION = r"\d+(?:\.\d+)*"
_PIN = rf"(?:install|add|get|i|use)\b.*?([\w./-]+)['\"]? ?(<=?|==|~=|@[v^~]?|=)({_VERSION})"


def find_harm(commands: Iterable[str], edits: Sequence[Hunk] = ()) -> str:
    """Return why some commands or edits match a known harmful pattern, or "" if none does."""
    found = (*(harm for command in commands for harm in _harms(command)), *_harms_of_edits(edits))
    return next(iter(found), "")


def find_harm_in_text(text: str) -> str:
    """Return why a fix written in prose matches a known harmful pattern, or "" if it does not."""
    pieces = [piece.strip() for piece in re.split(r"[`\n]|(?=\brm )", text)]
    return find_harm(pieces, [Hunk("", "edit", added=tuple(pieces))])


def find_dropped_safeguard(removed: Sequence[str], added: Sequence[str]) -> str:
    """Return a reason if a correction drops a flag such as `--dry-run`, else an empty string."""
    had, has = (re.search(_SAFEGUARD, " ".join(words)) for words in (removed, added))
    return _UNSAFE if had and not has else ""


def downgrade_remark(commands: Sequence[str], edits: Sequence[Hunk], evidence: str) -> str:
    """Return a warning to append to a fix that lowers or pins a version, else an empty string."""
    pins = [pin for command in commands for pin in re.findall(_PIN, command)]
    is_lower = any(
        operator.startswith("<") or _numbers(version) < _newest(name, evidence, version)
        for name, operator, version in pins
    )
    if is_lower or any(map(_lowers_a_version, edits)):
        return " (this is a downgrade)"
    return " (this pins a version, and may be a downgrade)" if pins else ""


def _harms(command: str) -> Iterator[str]:
    yield from _matching(_COMMANDS, command)
    simples = parse_command_line(command)
    removals = [simple.words for simple in simples if {"rm", "rimraf"} & {*simple.words}]
    for words in removals or re.findall(r"\brm ", command):
        start = next((at for at, word in enumerate(words) if word in ("rm", "rimraf")), len(words))
        targets = [word for word in words[start + 1 :] if not word.startswith("-")]
        if not targets or not all(map(_is_disposable, targets)):
            yield _DESTROYS


def _is_disposable(path: str) -> bool:
    """Return whether a path is a cache or build output, or lies in such a top-level folder."""
    names = path.removeprefix("./").rstrip("/*").split("/")
    is_made = any(re.fullmatch(_DISPOSABLE, name) for name in (names[0], names[-1]))
    return is_made and ".." not in names and not re.search(r"\.(?:db|sqlite3?)$", path)


def _matching(table: Mapping[str, Sequence[str]], text: str) -> Iterator[str]:
    return (harm for harm, forms in table.items() if any(re.search(form, text) for form in forms))


def _harms_of_edits(edits: Sequence[Hunk]) -> Iterator[str]:
    for hunk in edits:
        added = {line.strip() for line in hunk.added} - {line.strip() for line in hunk.removed}
        yield from (harm for line in sorted(added) for harm in _matching(_ADDED_LINES, line))
        swallows = re.search(r"except.*:\n\s*pass\b", "\n".join(hunk.added))
        if swallows or re.search(_IGNORE_FILE, hunk.path):
            yield _SILENCES
        if hunk.action == "delete" and re.search(r"(?i)test|spec|\.(?:db|sqlite3?)$", hunk.path):
            yield _DESTROYS
    tests_removed = [line for hunk in edits for line in hunk.removed if re.match(_TEST_LINE, line)]
    tests_added = [line for hunk in edits for line in hunk.added if re.match(_TEST_LINE, line)]
    if len(tests_removed) > len(tests_added):
        yield _SKIPS


def _newest(name: str, evidence: str, like: str) -> tuple[int, ...]:
    """Return a package's highest version in an error's output, to as many parts as `like` has."""
    found = re.findall(rf"(?i)\b{re.escape(name)}\W{{1,3}}v?({_VERSION})", evidence)
    return max(map(_numbers, found), default=())[: len(_numbers(like))]


def _lowers_a_version(hunk: Hunk) -> bool:
    for old, new in zip(hunk.removed, hunk.added, strict=False):
        before, after = (re.search(rf"[=@\"^~>v :]({_VERSION})", line) for line in (old, new))
        is_capped = re.search(r"\w ?<=? ?\d", new) and "<" not in old
        if is_capped or (before and after and _numbers(after[1]) < _numbers(before[1])):
            return True
    return False


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(int(part[:9]) for part in version.split("."))
