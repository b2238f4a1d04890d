"""A raw override: Jinja text, which unlike POML can neither read files nor run programs."""

import re
import traceback
from collections.abc import Mapping
from typing import Any

import jinja2
from jinja2.sandbox import ImmutableSandboxedEnvironment

from memory_pipeline.domain.errors import InputError, first_line
from memory_pipeline.prompts.renderer import Source, no_such_variable


def render_raw(template: Source, variables: Mapping[str, Any]) -> str:
    jinja = ImmutableSandboxedEnvironment(
        undefined=jinja2.StrictUndefined, loader=jinja2.DictLoader({})
    )
    try:
        text = jinja.from_string(template.text).render(variables)
    except jinja2.TemplateSyntaxError as error:
        raise InputError(f"{template.origin}:{error.lineno}: {first_line(error)}.") from error
    except Exception as error:  # An expression can raise anything.
        raise InputError(f"{_place(template, error)}: {_cause(error, variables)}") from error
    if not text.strip():
        raise InputError(f"{template.origin} renders as nothing.")
    return text


def _place(template: Source, error: Exception) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if frame.filename == "<template>"]
    return f"{template.origin}:{lines[-1]}" if lines else template.origin


def _cause(error: Exception, variables: Mapping[str, Any]) -> str:
    if isinstance(error, jinja2.TemplateNotFound):
        return "A raw template cannot read other files."
    if missing := re.fullmatch(r"'(\w+)' is undefined", str(error)):
        return no_such_variable(missing[1], variables)
    return f"{first_line(error)}."
