"""Detection of the names that label secrets, such as `DB_PW`, `clientSecret` or `API key`."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from memory_pipeline.redaction.secret_values import SecretRank

_MAX_NAME = 80

_REST_OF_A_NAME = (
    rf"(?:[\w.-]|\\_){{0,{_MAX_NAME}}}(?: (?i:content|value|string)(?= {{0,40}}[:=]))?"
)
_STEMS = (
    r"pass|pw|secret|token|cred|key|auth|salt|pepper|cookie|sess|jwt|bearer|psk|hmac|mnemonic"
    r"|licen[cs]e|webhook|community|dockerc|login"
    r"|plaintext|appid|(?:ice|tion|ess|ery|kup|ite)[_ -]?code|encrypt|unseal"
    r"|signature|contrase|(?:sid|sig|pin|otp|pat|seed)(?![a-z])"
)

# A name's last word decides what it labels. Each of these patterns matches such a word.
_PASSWORD = (
    r"\w*(?:pass(?:wo?rd|wd|phrase|code|wort)s?|pwd)|contrase\w*|mnemonic|\w*psk"
    r"|(?!by|com|sur|over|under|multi|tres|encom|sub|low|high|band|ask|get)[a-z]{0,12}pass"
    r"|[a-z]{0,8}pw"
)
_TOKEN = r"\w*(?:secret|token|credential)|credentials|creds?"
_KEY_KINDS = (
    r"api|app|application|access|secret|private|priv|signing|encryption|encrypt|account|licen[cs]e"
    r"|master|auth|subscription|shared|preshared|admin|unseal|recovery|consumer|integration|hmac"
)
_AMBIGUOUS = (
    r"\w*(?:keys?|auth|salt|sess(?:ion)?id|cookie)|authori[sz]ation|authentication|pepper|session"
    r"|sid|sig|signature|jwt|bearer|hmac|otp|totp|pat|pin|seed|licen[cs]e|webhook|community|secrets"
    r"|tokens|login|plaintext|askpass|\w*tok|appid|encrypt|unseal|dockerconfigjson|dockercfg"
)
_PHRASES = {
    r"secret id|root token id": SecretRank.UUID,
    r"session id": SecretRank.HASH,
    r"(?:device|auth|authorization|access|activation|recovery|backup|invite) code": SecretRank.HASH,
    r"key content": SecretRank.ODD,
}
# Suffixes that do not change a name's meaning, as in `token_v2`.
_NEUTRAL = (
    r"\d+|v|prod|production|dev|staging|test|live|local|old|new|value|val|string|str|text|plain|raw"
    r"|plaintext|data|b|base|hex|encoded|binary|bytes|phrase"
)
# Suffixes that make a name label metadata and not the secret, as in `password_file`.
_ABOUT = (
    r"(?:file|path|dir|ur[li]|endpoint|host|name|id|arn|ref|type|kind|header|field|param|prefix|env"
    r"|var|ttl|time|timeout|lifetime|len|length|size|limit|count|version|format|method|mode|provider"
    r"|policy|scope|user|username|label|fingerprint|digest|sha|checksum|at|command|cmd|helper|store"
    r"|backend|engine|usage|hint|pattern|re|regexp?|error|second|day|sock|hasher"
    r"|validator|encoder|class|alias|issuer|audience)s?"
    r"|exp\w*|alg\w*"
)
# Qualifiers that give a word a harmless meaning, as in `cache_key`.
_OTHER_SENSES = {
    "token": r"pad|[be]os|unk|sep|cls|mask|max|min|num"
    r"|next|page|continuation|cancellation|last|current|per|start|end|stop",
    "key": r"cache|public|pub|foreign|sort|partition|hash|range|idempotency|object|s|row|lookup"
    r"|duplicate|unique|host|group|map|translation|i|n|project|issue|restore|hot|mon|site|gpg"
    r"|publishable|tag|label|meta|index|dedup|lock|from|with|rsa|dsa|ecdsa|eddsa",
    "keys": r"recv|receive|list|delete|sign|send|host|public|authorized|restore",
    "signingkey": r"user",
    "secret": r"existing|pull|tls",
    "pass": r"first|second|next|last|render|compiler|one|single|two|must|should|will|tests?|all",
}
# "Invalid token" may be a parser's message about code, or a server's about a secret.
_REFUSED = r"unexpected|unrecogni[sz]ed|unknown|invalid|illegal|bad|near"
# Not names of secrets: `PWD=/...`, the type in an Amazon resource name, and a checksum's subject.
_NO_NAME = r"(?:OLD)?PWD=/|(?<=:\d{12}:)secret:|(?<=checksum/)"


class SecretName(NamedTuple):
    """The position in a text of a name that may label a secret."""

    start: int
    end: int
    min_rank: SecretRank
    """The lowest rank at which its value is a secret."""


def find_secret_names(text: str, lowered: str) -> Iterator[SecretName]:
    """Yield the names in a text that may label a secret. `lowered` is the text in lower case."""
    before, after = re.compile(r"(?:_\\|[\w.-])*"), re.compile(_REST_OF_A_NAME)
    end = 0
    for stem in re.finditer(_STEMS, lowered):
        if stem.start() < end:
            continue
        backwards = text[max(stem.start() - _MAX_NAME, 0) : stem.start()][::-1]
        start = stem.start() - _matched_length(before, backwards, 0)
        end = stem.start() + _matched_length(after, text, stem.start())
        name = text[start:end].rstrip(".-")
        earlier = lowered[max(start - 16, 0) : start].split(" ")[-2:]
        previous = earlier[0] if earlier[1:] == [""] else ""
        if re.compile(_NO_NAME).match(text, start):
            continue
        is_a_verdict = name == "PASS" and not text.startswith("=", end)
        min_rank = SecretRank.RANDOM if is_a_verdict else min_rank_for_name(name, previous)
        if min_rank < SecretRank.NEVER:
            yield SecretName(start, start + len(name), min_rank)


@lru_cache(maxsize=4096)
def min_rank_for_name(name: str, previous: str = "") -> SecretRank:
    """Return the lowest `SecretRank` at which a value with this name counts as a secret.

    `previous` is the word before the name.
    """
    words = [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+", name)]
    while len(words) > 1 and re.fullmatch(_NEUTRAL, words[-1]):
        words.pop()
    if not words or words[:2] == ["public", "key"]:
        return SecretRank.NEVER
    qualifier = words[-2] if len(words) > 1 else (re.findall("[a-z]+$", previous) or [""])[0]
    if (min_rank := _min_rank_for_word(words[-1], qualifier)) is not None:
        if min_rank == SecretRank.HASH and words[-1] == "key" and len(words) > 1 and name.isupper():
            return SecretRank.PASSWORD
        is_bare = len(words) == 1 and not name.isupper() and re.fullmatch(_TOKEN, words[-1])
        return max(min_rank, SecretRank.WORD) if is_bare or name == "PASS" else min_rank
    for phrase, min_rank in _PHRASES.items():
        if re.search(rf"\b(?:{phrase})$", " ".join(words)):
            return min_rank
    if re.fullmatch(_ABOUT, words[-1]):
        return SecretRank.NEVER
    inner = map(_min_rank_for_word, words[:-1], ["", *words])
    best = min(filter(None, inner), default=SecretRank.NEVER)
    if best > SecretRank.WORD:
        is_suggestive = best < SecretRank.NEVER or re.search(_STEMS, words[-1])
        return SecretRank.RANDOM if is_suggestive else SecretRank.NEVER
    return SecretRank.ODD if name.isupper() else SecretRank.HASH


def _min_rank_for_word(word: str, qualifier: str) -> SecretRank | None:
    if word in _OTHER_SENSES and re.fullmatch(_OTHER_SENSES[word], qualifier):
        return SecretRank.NEVER
    if word == "token" and re.fullmatch(_REFUSED, qualifier):
        return SecretRank.UUID
    if re.fullmatch(f"{_PASSWORD}|{_TOKEN}", word):
        return SecretRank.LABEL
    if re.fullmatch(f"(?:{_KEY_KINDS})key", qualifier + word if word == "key" else word):
        return SecretRank.LABEL
    if word in ("auth", "salt", "pepper", "pin", "community") and qualifier:
        return SecretRank.ODD
    return SecretRank.HASH if re.fullmatch(_AMBIGUOUS, word) else None


def _matched_length(pattern: re.Pattern[str], text: str, start: int) -> int:
    found = pattern.match(text, start)
    return found.end() - start if found else 0
