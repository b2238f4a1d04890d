"""The ranking of a value by how much it looks like a secret, regardless of its context."""

import re
from enum import IntEnum
from functools import lru_cache
from itertools import pairwise


class SecretRank(IntEnum):
    """How much a value looks like a secret. Likelier contexts accept lower ranks."""

    HARMLESS = 0
    """A placeholder, a path, a quantity, a call or a sentence."""
    LABEL = 1
    """Joined words or a short number, as in `db-password`, `cfg.token2` or `4096`."""
    WORD = 2
    ODD = 3
    """It has a digit or a symbol: `hunter2`."""
    PASSWORD = 4
    """It is spelled as people spell passwords: `Passw0rd9`, `Summer2024!`."""
    UUID = 5
    HASH = 6
    """Hexadecimal, or random in one letter case."""
    RANDOM = 7
    NEVER = 8
    """No value has this rank."""


JUDGED_LENGTH = 256
"""Only this many characters of a value are ranked."""

_PLACEHOLDER = r"""(?ix)
    \\?\$\( | .*\$\{\w | \$\{ | \$(?-i:[a-z]+_[a-z\d_]+)$
  | \\?\$(?-i:[A-Z_][A-Z_\d]*|[a-z_]+\d?|[a-z]+(?:[A-Z][a-z]+)+|env:\w+)(?![\w!@#%^&+])
  | \$\d{1,2}$ | \{\{ | \{[\w.:!\[\]'"()-]*\}
  | <[^<>]*> | <[a-z_-]*$ | %[(\w]\w*[)%] | %[-+\#\d.]*[a-z](?!\w)
  | \#\{ | \\\( | \[(?:redacted|purged|filtered|masked|hidden) | \(sensitive | !(?:vault|ref|sub)$
  | .{0,24}(?:\.\.\.|\u2026)$ | \.\.\. | [\w-]{0,12}(?:\*{3}|x{5}|\u2022{3})[*x\u2022-]*\w{0,4}$
  | (?:x+|\W{1,3}|[\W_]{1,80}(?<![!@\#$%^&])|\\[nrt0]|n/a)$
  | (?:[a-z]+[_-]){0,2}(?:your|insert|replace|placeholder|redacted)[a-z_ -]*$
  | (?:my|example|dummy|fake|sample|some)[_-][a-z_-]+$ | [a-z_-]+[_-]here$ | change[_-]?(?:me|it)$
  | (?:process\.env|import\.meta|os\.environ|secrets\.|env[.:]|vault:|op://|arn:|ref\+|ENC\[)
"""
_LOCATION = r"""(?x)
    /[a-z]{2,12}$ | --[a-z][a-z-]*$
  | (?:~|\.{1,2}|/[a-z]{1,12}|/(?:Users|Library|Volumes|Applications))(?:/[\w.@+*-]*)+$
  | [A-Za-z]:\\ | (?:[a-z]{3,9}:)?//[\w.:-]+(?:/[\w.{}-]*)*$ | (?:file|classpath|unix):
  | (?:[a-z][a-z_.-]*\d{0,4}/){2,}[\w.-]{0,40}$
  | [\w./@-]*\.(?:json|ya?ml|toml|ini|conf|cfg|env|txt|md|xml|pem|key|crt|cer|pub|p12|pfx|jks|gpg
        |asc|enc|age|kdbx|keytab|db|sql|log|sh|py|rb|go|rs|[jt]sx?|java|php|[ch]|cpp|html|csv|png
        |zip|gz|whl|properties)(?::\d+)*:?$
"""
_QUANTITY = r"""(?xi)
    [-+~<>=^v]{0,2} (?: \d{1,3} | \d+\.[\d.x]+(?:-[a-z]+\.?\d*)? | \d{1,3}(?:[,_]\d{3})+
                      | \d{1,5}(?:[:/-]\d{1,5})+(?:/tcp|t[\d:.+z-]+)? | 0x[\da-f]{1,4}
                      | [\d.]{1,9}(?:%|[mnu]?s|[mhdwk]|[kmg]i?b?|min|days?|-?bits?|h\d+m\w*) ) $
"""
_REGEX = r"(?:\\?\((?:\?:)?)?(?:\[(?:\^|A-Z|a-[zf]|0-9|\\[wd])|\.[*+](?!\w)|\\[Swd][*+{])"
_CALL = r"""(?x)
    [\w.:!&*>?$@-]*(?:\((?:$|["'`]|.*\))|\[(?:$|["'`]|.*\])|\{$|<[A-Z]\w*[>,])
  | [(\[{] | [A-Za-z_.]+[)\]][.(\[)]
"""
_START_OF_A_CALL = r"[A-Za-z_.:]{3,}\d{0,3}[(\[]"
_VARIABLE = r"(?:[A-Z]+_)*(?:TOKEN|PASSWORD|SECRET|KEY)(?:_[A-Z]+)*$|BASE64"
_JOINED = (
    r"[@:&*$!-]{0,2}[A-Za-z_]+\d{0,4}"
    r"(?:(?:[-_./:]+|->|[?!]\.)(?:[A-Za-z]+\d{0,4}|(?<!\.)\d{1,4}))+$"
)
_CAMEL_CASE = r"[@:&*!_]{0,2}[A-Za-z][a-z]*(?:\d{0,5}[A-Z]{1,5}[a-z]+)+(?:[A-Z]{1,4}|\d)?$"
_COMPOUND = r"://|%20|^\W{0,2}[A-Za-z_]{3,}[:=][^=]"
_JOINED_WITH_HASHES = r"(?:(?:[\da-f]+|[\dA-F]+|[A-Z]?[a-z]+\d*|[A-Z]+\d*)(?:[-_./:@]+|$)){2,}+$"
_SETTING = r"[A-Za-z_]{2,}=(?:[A-Z]?[a-z_]+|\d+|\?)(?:,|$)"
_QUALIFIED = r"(?:[a-z_][a-z_\d]*\.){2,}\w+$"
_MAY_BE_GENERATED = (
    r"(?!.*(?:\.\.\.|\u2026|\*{3}|xxx|\$\{\w|\[REDACTED))(?=.*[a-z])(?=.*[A-Z])\S{12,}$"
)
_UUID = r"(?i)[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}$"
_HEX = r"(?i)(?:0x)?(?=\d*[a-f])[\da-f]{16,}$"
_SPELLED_AS_A_PASSWORD = r"""(?x) (?=.{8}) (?:
    (?=.*[A-Za-z]{2}) (?=.*\d) (?![\w.+-]+@[\w.-]*\.\w+$|\d+\*)
        [\w.-]+[!@\#$%^&*][\w!@\#$%^&*.?-]*
  | (?=.*[A-Z]) [A-Za-z]+\d+[a-z]+\d[A-Za-z\d]* | [A-Z][a-z]{4,}\d{2,4} ) $
"""

# Words that appear in place of a secret, and give its state or its type.
_STATES = """
    true false yes no on off null none nil undefined empty unset set str string text int bool
    boolean bytes number any object varchar required optional include omit same-origin inherit
    unexpected expired invalid valid missing mismatch unknown denied failed error incorrect wrong
    ok enabled disabled hidden masked default auto read write password passwd pass pwd token secret
    secrets key apikey api_key value bearer basic await new not the self this prompt stdin
    revoked found credentials
"""
_STATE_WORDS = frozenset(_STATES.split())
_SENTENCE = r"(?i)\b(?:an?|the|is|are|was|be|not?|to|of|or|in|for|must|your|enter|invalid)\b|[:=] "

# For each letter, those that usually follow it in English and in code.
_FOLLOWERS = """
    a:bcdgiklmnprstuvwy b:aeijlorsuy c:acehiklorstu d:adeilorsu e:abcdefglmnpqrstvwxy f:aefiloru
    g:ehilnrsu h:aeiot i:abcdefglmnoprstvxz k:eis l:adefilostuy m:abeimopsu n:acdefgiklnostuv
    o:abcdfgiklmnoprstuvw p:aeiloprstuy q:u r:acdegikmnorstuy s:acehiklopstuy t:acdehilmoprstuy
    u:abcefilmnprst v:aei w:aehinor x:ceipt y:pst z:e
"""
_USUAL_PAIRS = frozenset(row[0] + letter for row in _FOLLOWERS.split() for letter in row[2:])
_SAMPLE, _MIN_PAIRS, _MIN_PAIRS_WITHOUT_DIGITS = 48, 9, 12
# Of the pairs in a random text, a fifth are usual; of those in an identifier, two thirds or more.
_MAX_USUAL_SHARE = 0.54


@lru_cache(maxsize=64)
def rank_value(value: str) -> SecretRank:
    value = value[:JUDGED_LENGTH].strip()
    if is_trivial(value):
        return SecretRank.HARMLESS
    if " " in value:
        return SecretRank.HARMLESS if re.search(_SENTENCE, value) else SecretRank.WORD
    if re.match(_UUID, value):
        return SecretRank.UUID
    if re.match(_HEX, value):
        return SecretRank.HASH
    is_random = not re.search(_COMPOUND, value) and _is_random(value[:_SAMPLE])
    if (re.match(_CALL, value) and not _is_jumbled(value)) or re.match(_VARIABLE, value):
        return SecretRank.HARMLESS
    if is_random:
        if re.match(_JOINED_WITH_HASHES, value):
            return SecretRank.UUID
        return SecretRank.HASH if value.islower() or value.isupper() else SecretRank.RANDOM
    if re.search(r"[\da-f]{24}", value):
        return SecretRank.UUID
    if re.match(_START_OF_A_CALL, value) and not _is_jumbled(value):
        return SecretRank.HARMLESS
    if re.match(_SPELLED_AS_A_PASSWORD, value):
        return SecretRank.PASSWORD
    if any(re.match(label, value) for label in (_JOINED, _QUALIFIED, _SETTING, r"\d{4,5}$")):
        return SecretRank.LABEL
    if re.match(_CAMEL_CASE, value) and (len(value) < 12 or _is_mostly_words(value)):
        return SecretRank.LABEL
    word = value.strip("_*:&!?")
    is_word = word.isalpha() and (word[1:] == word[1:].lower() or word.isupper())
    return SecretRank.WORD if is_word else SecretRank.ODD


def is_trivial(value: str) -> bool:
    """Return whether a value is a placeholder, a path, a plain URL, a quantity or a regex."""
    value = value[:JUDGED_LENGTH]
    if is_placeholder(value):
        return not _is_jumbled(value)
    return any(re.match(kind, value) for kind in (_LOCATION, _QUANTITY, _REGEX))


def is_placeholder(value: str) -> bool:
    """Return whether a value stands in for a secret, as `$TOKEN`, `<key>` or `expired` do."""
    word = value.lower().strip("*_.,;:!?")
    return not value or word in _STATE_WORDS or re.match(_PLACEHOLDER, value) is not None


def _is_random(value: str) -> bool:
    runs = re.findall(r"[A-Za-z\d]+", value, re.ASCII)
    pairs = sum(len(run) - 1 for run in runs)
    fewest = _MIN_PAIRS if any(map(str.isdigit, value)) else _MIN_PAIRS_WITHOUT_DIGITS
    if pairs < fewest or max(map(len, runs)) < 4:
        return False
    if _is_mostly_words(value):
        return False
    usual = sum(_usualness(a + b, run.isupper()) for run in runs for a, b in pairwise(run))
    return usual <= _MAX_USUAL_SHARE * pairs


def _is_jumbled(value: str) -> bool:
    """Return whether a value has mixed case and no words, like a generated password."""
    # Such a password may contain brackets or start with `$`, and so resemble code.
    if not re.match(_MAY_BE_GENERATED, sample := value[:_SAMPLE]):
        return False
    runs = re.findall(r"[A-Za-z]+", sample)
    usual = sum(_usualness(a + b, run.isupper()) for run in runs for a, b in pairwise(run))
    return 4 * usual < len(sample)


def _is_mostly_words(value: str) -> bool:
    words = filter(_is_pronounceable, re.findall(r"[A-Z][a-z]{2,}|[a-z]{4,}|^[a-z]{3}", value))
    return 2 * sum(map(len, words)) > len(value)


def _is_pronounceable(word: str) -> bool:
    unusual = sum(a + b not in _USUAL_PAIRS for a, b in pairwise(word.lower()))
    return unusual <= len(word) // 6 and not set("aeiouy").isdisjoint(word.lower())


def _usualness(pair: str, is_among_capitals: bool) -> float:
    if pair.isdigit():
        return 1
    if pair.lower() not in _USUAL_PAIRS or (pair[0].islower() and pair[1].isupper()):
        return 0
    return 0.5 if pair.isupper() and not is_among_capitals else 1
