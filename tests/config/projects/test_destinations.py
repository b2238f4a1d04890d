import pytest

from tests.support import mem, repository, run, write

OLD, NEW = {"notes/port.md": "The port is 7311."}, {"notes/port.md": "The port is 7422."}


def found(folder):
    results = mem("query", "--mode", "lexical", "port", cwd=folder)["results"]
    return [(hit["project"], hit["text"]) for hit in results]


@pytest.mark.parametrize("first", ["inside", "outside"])
@pytest.mark.parametrize("then", ["inside", "outside", "other"])
@pytest.mark.slow
def test_notes_stay_in_their_repositorys_project_wherever_they_are_learned_from(
    tmp_path, first, then
):
    shop, other = repository(tmp_path / "shop", OLD), repository(tmp_path / "other", {"a": "A"})
    places = {"inside": shop, "outside": tmp_path, "other": other}
    mem("learn", shop / "notes", cwd=places[first])
    mem("learn", write(shop, NEW) / "notes", cwd=places[then])
    assert (found(shop), found(other)) == ([("shop", "The port is 7422.")], [])
    assert mem("unlearn", shop / "notes", cwd=places[then])["project"] == "shop"
    assert found(shop) == []


@pytest.mark.slow
def test_a_copy_in_global_is_kept_up_to_date(tmp_path):
    shop = repository(tmp_path / "shop", OLD)
    mem("learn", shop / "notes", "--project", "global")
    assert "Also in" in run("mem", "learn", "notes", cwd=write(shop, NEW)).stderr
    assert found(shop) == [("shop", "The port is 7422.")]
    assert found(tmp_path) == [("global", "The port is 7422.")]


@pytest.mark.slow
def test_new_notes_from_elsewhere_go_to_the_repository_that_asks_for_them(tmp_path):
    shop, docs = repository(tmp_path / "shop", {"a": "A"}), repository(tmp_path / "docs", OLD)
    assert mem("learn", docs, cwd=shop)["project"] == "shop"
    assert mem("learn", write(docs, NEW), cwd=tmp_path)["project"] == "shop"
    assert found(shop) == [("shop", "The port is 7422.")]


@pytest.mark.parametrize("command", ["verify", "doctor", "rebuild"])
@pytest.mark.slow
def test_a_mistyped_project_is_bad_usage(command):
    mem("teach", "--fix", "Wait", "--project", "Acme-Shop", input=b"KeyError: 'region'")
    hint = "There is no project 'acme-shpo'. Did you mean 'Acme-Shop'?"
    assert hint in run("mem", command, "--project", "acme-shpo", status=2).stderr
    assert hint in run("mem", command, env={"POIMEN_PROJECT": "acme-shpo"}, status=2).stderr
