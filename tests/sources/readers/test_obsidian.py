import pytest

from memory_pipeline.sources.readers.obsidian import read_obsidian


def read(text):
    [entry] = read_obsidian(text, "Kubernetes.md")
    return entry


@pytest.mark.parametrize(
    ("written", "shown"),
    [
        ("See [[Ports]], [[Ports|the list]].", "See Ports, the list."),
        ("[[Ports#In CI]] [[#Here]] [[Ports#^a1b2c3]]", "Ports > In CI Here Ports"),
        ("![[map.png|300]] | [[Ports\\|list]] |", "map.png | list |"),
        ("> [!warning]- Slow\n> Wait. ^a1b2c3", "> Warning: Slow\n> Wait. "),
        ("a %%hidden%% b %%\nmore `x`\n\n```\n%%\n```\n%% c", "a  b \n\n\n\n\n\n c"),
        ("Shown.\n%%\nnever closed", "Shown.\n\n"),
    ],
)
def test_a_note_is_learned_as_obsidian_shows_it(written, shown):
    assert read(written).parts[0].text == shown


@pytest.mark.parametrize(
    "text",
    [
        "```sh\n[[ -f x ]] && a[[0]] #tag ${f%%.*} ${g%%.*}\n```",
        "Use `[[Note]]`, ``a ` %% #b`` and `%%`.",
        "- item\n\n  ~~~\n  [[bin]]\n  ~~~\n\nText\n\n    [[indented]] #code",
        "Test with [[ -f x ]], match [[:alpha:]], cite [[1]](url), be 100%% sure of #12 and a#b.",
    ],
)
def test_code_and_look_alikes_stay_as_they_are(text):
    entry = read(text)
    assert (entry.parts[0].text, entry.tags, entry.meta) == (text, [], {})


def test_aliases_join_the_title_and_a_nested_tag_has_its_parents():
    matter = "---\naliases: [k8s, kube]\ntags: [ops/cloud]\n---\n"
    entry = read(f"{matter}# Head\n#infra/prod/eu [[Ports#x|a #b]] %% #private [[Diary]] %%")
    assert entry.parts[0].title == "Kubernetes (k8s, kube)"
    assert entry.tags == ["ops", "ops/cloud", "infra", "infra/prod", "infra/prod/eu"]
    assert (entry.level, entry.meta["links"]) == ("R", ["Ports"])
