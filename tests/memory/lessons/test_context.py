import pytest

from memory_pipeline import InputError
from memory_pipeline.memory.lessons.formatting import count_tokens
from memory_pipeline.memory.lessons.summaries import synthesize
from tests.support.failure_outputs import SAMPLES, missing

NOTE = "Python modules are installed into .venv; no module is found outside it."
REFERENCE = "ModuleNotFoundError is raised when import cannot find a module named so."
TASK = "fix a Python module that is not found on import"


@pytest.fixture(autouse=True)
def knowledge(memory, store):
    memory.teach(missing("yaml"), fix="pip install pyyaml")
    memory.teach(missing("cv2"), fix="pip install opencv-python")
    memory.teach(SAMPLES["curl"].text(), fix="Log in first.")
    memory.add(NOTE, source="setup.md")
    memory.add(REFERENCE, source="manual.md", level="R")
    memory.add("Lunch is at noon.")
    synthesize(store)


def test_the_tiers_hold_this_error_s_lesson_then_notes_then_reference(memory):
    context = memory.context(output=missing("yaml"), task=TASK)
    [lesson], [note], [reference] = context.tier_1, context.tier_2, context.tier_3
    assert ("pyyaml" in lesson.text, note.text, reference.text) == (True, NOTE, REFERENCE)
    places = [
        context.text.index(f"[{item.source}]\n{item.text}") for item in (lesson, note, reference)
    ]
    assert places == sorted(places)
    assert "opencv" not in context.text


@pytest.mark.slow
def test_a_look_alike_s_fix_is_in_no_tier(memory):
    assert "pip install" not in memory.context(output=missing("toml"), tool="python").text


@pytest.mark.slow
def test_without_an_output_a_tool_s_lessons_come_in_the_task_s_order_and_once(memory):
    context = memory.context(tool="python", task="import yaml with pyyaml")
    assert ["pyyaml" in item.text for item in context.tier_1] == [True, False]
    assert context.text.count("opencv") == 1
    assert ["Log in" in item.text for item in memory.context(task="curl returns 403").tier_1] == [
        True
    ]


@pytest.mark.slow
def test_the_budget_is_a_hard_cap_that_is_filled_in_order(memory, embedder):
    sizes = set()
    for budget in range(0, 200, 7):
        context = memory.context(output=missing("yaml"), task=TASK, budget=budget)
        assert (
            embedder.count_tokens(context.text)
            <= context.tokens
            == count_tokens(context.text)
            <= budget
        )
        sizes.add(tuple(map(len, (context.tier_1, context.tier_2, context.tier_3))))
    assert {(0, 0, 0), (1, 0, 0), (1, 1, 0), (1, 1, 1)} <= sizes


@pytest.mark.slow
def test_nothing_relevant_gives_nothing(memory):
    context = memory.context(tool="terraform", task="bake sourdough bread")
    assert (context.text, context.tokens, context.tier_1, context.tier_2) == ("", 0, [], [])


@pytest.mark.slow
@pytest.mark.parametrize("arguments", [{}, {"task": "x", "budget": -1}, {"tool": 3}])
def test_bad_arguments_are_refused(memory, arguments):
    with pytest.raises(InputError):
        memory.context(**arguments)
