"""Check every role's prompt, before a model is paid to find the mistake."""

import re
from collections.abc import Callable, Iterable, Iterator
from difflib import get_close_matches

from memory_pipeline.domain.errors import InputError, suggestion
from memory_pipeline.prompts.lint import Lint
from memory_pipeline.prompts.registry import RAW_DOCUMENT, ROLES, PromptRegistry
from memory_pipeline.prompts.request import ModelRequest, as_text

Inspector = Callable[[ModelRequest], Iterable[str]]

_SUBJECTS = {"planner": "board", "plan": "goal", "implementer": "goal", "judge": "diff"}


def check(registry: PromptRegistry, inspect: Inspector) -> list[str]:
    """The problems, each with its file. `inspect` finds more in what a document renders as."""
    documents = [(f"{role}.poml", registry.context(role, registry.samples(role))) for role in ROLES]
    documents.append((RAW_DOCUMENT, documents[-1][1] | {"raw": "text"}))
    lints = [Lint(name, registry.files, scope) for name, scope in documents]
    problems = [problem for lint in lints for problem in lint.problems]
    problems += (problem for role in ROLES for problem in _rendered(registry, role, inspect))
    problems += _unused(registry, {name for lint in lints for name in lint.read})
    return list(dict.fromkeys(problems))


def _rendered(registry: PromptRegistry, role: str, inspect: Inspector) -> Iterator[str]:
    """With the samples, and then with all that may be absent left out, for an agent command."""
    samples, origin = registry.samples(role), registry.files[f"{role}.poml"].origin
    try:
        request = registry.render(role, samples)
        yield from (f"{origin}: {problem}" for problem in inspect(request))
        if (name := _SUBJECTS.get(role)) and samples[name].strip() not in as_text(request):
            yield f"{origin}: The agent is never shown its `{name}`."
        if registry.overrides:
            registry.render(role, samples | registry.variables(role) | {"own_tools": True})
    except InputError as error:
        yield str(error)


def _unused(registry: PromptRegistry, read: set[str]) -> Iterator[str]:
    """A misnamed override would otherwise be passed over."""
    wanted = read | {"samples.json", *(f"instructions/{role}.md" for role in ROLES)}
    sources = "\n".join(registry.files[name].text for name in read)
    if re.search(r"""src=["'][^"']*\{\{""", sources):  # Which files are read cannot be told.
        return
    for name, file in registry.overrides.items():
        is_prompt = name.lower().endswith(".poml") or name.startswith("instructions/")
        if name not in wanted and (is_prompt or get_close_matches(name, wanted, cutoff=0.55)):
            yield f"{file.origin}: No role uses this file. {suggestion(name, wanted)}"
