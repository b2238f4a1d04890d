import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from memory_pipeline.config.locations import find_project
from tests.support import git, mem, repository, run, write
from tests.support.failure_outputs import missing

HOST = "https://git.example.invalid"


def new(folder, origin=None):
    return repository(folder, {"README.md": f"This is {folder}."}, origin)


def commit(folder, name):
    git(write(folder, {name: f"{name} of {folder}"}), "add", ".")
    git(folder, "commit", "--quiet", "--message", name)


def clone(source, target, origin):
    git(source.parent, "clone", "--quiet", source, target)
    git(target, "remote", "set-url", "origin", origin)
    return target


def project(folder):
    return find_project(None, folder)


@pytest.mark.parametrize(
    ("first", "second", "names"),
    [
        (None, None, ("api", "birch-api")),
        (
            f"{HOST}/alder/backend/api",
            f"{HOST}/birch/backend/api",
            ("backend-api", "birch-backend-api"),
        ),
        (
            f"{HOST}/alder/shop/_git/web",
            f"{HOST}/birch/bank/_git/web",
            ("_git-web", "bank-_git-web"),
        ),
        (
            f"{HOST}/acme/shop",
            "git@other.invalid:acme/shop",
            ("acme-shop", "other.invalid-acme-shop"),
        ),
        (f"{HOST}/a-b/c", f"{HOST}/a/b-c", ("a-b-c", "git.example.invalid-a-b-c")),
        (f"{HOST}/Acme/Shop.git", "git@git.example.invalid:acme/shop", ("Acme-Shop", "Acme-Shop")),
        (f"{HOST}/acme/shop", "ssh://me@git.example.invalid:22/acme/shop/", ("acme-shop",) * 2),
    ],
)
def test_a_name_is_shared_only_by_one_repository(tmp_path, first, second, names):
    folders = new(tmp_path / "alder/api", first), new(tmp_path / "birch/api", second)
    assert tuple(map(project, folders)) == names
    assert tuple(map(project, folders[::-1])) == names[::-1]


def test_a_repository_called_global_is_not_the_global_project(tmp_path):
    assert project(new(tmp_path / "work/global")) == "work-global"


CHANGES = {
    "rename": lambda top: top.rename(top.with_name("store")),
    "first remote": lambda top: git(top, "remote", "add", "origin", f"{HOST}/acme/store") or top,
    "new history": lambda top: git(top, "commit", "-q", "--amend", "-m", "Again") or top,
    "new permissions": lambda top: subprocess.check_call(["chmod", "-R", "g+w", top]) or top,
    "another disk": lambda top: (shutil.copytree(top, top.with_name("b")), shutil.rmtree(top))[0],
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
@pytest.mark.slow
def test_lessons_and_notes_survive_what_people_do_to_a_repository(tmp_path, change):
    top = repository(tmp_path / "shop", {"port.md": "The port is 7311."})
    mem("teach", "--fix", "Ask Ada", input=missing("yaml").encode(), cwd=top)
    mem("learn", "port.md", cwd=top)
    top = write(change(top), {"port.md": "The port is 7422."})
    learned = mem("learn", "port.md", cwd=top)
    assert (learned["project"], learned["superseded"]) == ("shop", 1)
    assert mem("lookup", input=missing("yaml").encode(), cwd=top)["matches"][0]["fix"] == "Ask Ada"


def test_a_repository_without_commits_survives_a_move(tmp_path):
    git(tmp_path, "init", "--quiet", "shop")
    assert project(tmp_path / "shop") == "shop"
    commit(tmp_path / "shop", "a")
    assert project((tmp_path / "shop").rename(tmp_path / "store")) == "shop"


def test_another_repository_at_the_same_path_is_another(tmp_path):
    top = new(tmp_path / "work/api")
    assert project(top) == "api"
    shutil.rmtree(top)
    assert project(repository(top, {"other.md": "Unrelated."})) == "work-api"


@pytest.mark.parametrize("old", ["follows", "is deleted"])
def test_a_fresh_clone_after_the_remote_was_renamed_agrees(tmp_path, old):
    top = new(tmp_path / "shop", f"{HOST}/acme/shop")
    assert project(top) == "acme-shop"
    fresh = clone(top, tmp_path / "fresh", f"{HOST}/acme/store")
    if old == "follows":
        git(top, "remote", "set-url", "origin", f"{HOST}/acme/store")
    else:
        shutil.rmtree(top)
    assert project(fresh) == "acme-shop"


@pytest.mark.parametrize("origin", [f"{HOST}/ada/shop", "work-alias:acme/shop"])
def test_a_fork_and_a_mirror_agree_though_they_have_diverged(tmp_path, origin):
    top = new(tmp_path / "shop", f"{HOST}/acme/shop")
    assert project(top) == "acme-shop"
    fork = clone(top, tmp_path / "fork", origin)
    if "ada" in origin:
        git(fork, "remote", "add", "upstream", f"{HOST}/acme/shop")
    commit(top, "theirs"), commit(fork, "ours")
    assert project(fork) == "acme-shop"


def test_projects_that_start_from_one_template_keep_apart(tmp_path):
    template = new(tmp_path / "starter", f"{HOST}/acme/starter")
    names = ["acme/billing", "alder/api", "birch/api"]
    clones = [
        clone(template, tmp_path / name.replace("/", "_"), f"{HOST}/{name}") for name in names
    ]
    for folder in clones[1:]:
        commit(folder, "own")
    found = [project(folder) for folder in (template, *clones)]
    assert found == ["acme-starter", "acme-billing", "alder-api", "birch-api"]


def test_a_submodule_has_its_superprojects_project_and_a_nested_clone_its_own(tmp_path):
    parts, top = new(tmp_path / "parts"), new(tmp_path / "product")
    git(top, "-c", "protocol.file.allow=always", "submodule", "add", "-q", parts, "vendor/parts")
    folders = (top / "vendor/parts", parts, new(top / "scratch"))
    assert [*map(project, folders)] == ["product", "parts", "scratch"]


@pytest.mark.slow
def test_a_query_and_a_dry_run_start_no_home(tmp_path, home):
    top = new(tmp_path / "api")
    mem("query", "anything", cwd=top), mem("learn", ".", "--dry-run", cwd=top)
    assert not home.exists()


@pytest.mark.slow
def test_namesakes_that_are_first_used_at_once_get_a_project_each(tmp_path):
    tops = [new(tmp_path / group / "api") for group in "abcd"]
    with ThreadPoolExecutor() as threads:
        reports = threads.map(lambda top: mem("status", cwd=top), tops)
    assert len({report["project"] for report in reports}) == 4


def test_clones_of_a_template_part_once_they_have_their_own_origins(tmp_path):
    template, found = new(tmp_path / "starter"), []
    for name in ("alpha", "beta"):
        top = clone(template, tmp_path / name, f"{HOST}/oss/starter")
        assert project(top) == "oss-starter"
        git(top, "remote", "set-url", "origin", f"{HOST}/{name}/{name}")
        found.append(project(top))
    assert found == ["oss-starter", "beta-beta"]
    commit(tmp_path / "alpha", "own")
    assert project(clone(template, tmp_path / "gamma", f"{HOST}/oss/starter")) not in found


def test_a_person_can_take_one_checkout_out_of_a_project(tmp_path):
    top = new(tmp_path / "shop", f"{HOST}/acme/shop")
    fork = clone(top, tmp_path / "fork", f"{HOST}/ada/shop")
    assert (project(top), project(fork)) == ("acme-shop", "acme-shop")
    mem("project", "mine", cwd=fork)
    assert (project(top), project(fork)) == ("acme-shop", "mine")


@pytest.mark.slow
def test_an_archive_knows_the_files_of_a_repository_under_another_name(tmp_path, home):
    top = repository(tmp_path / "shop", {"port.md": "It is 7311."}, f"{HOST}/acme/shop")
    mem("learn", "port.md", cwd=top), mem("export", tmp_path / "shop.zip", cwd=top)
    renamed = clone(top, tmp_path / "store", f"{HOST}/acme/store")
    shutil.rmtree(home)
    mem("import", tmp_path / "shop.zip", cwd=write(renamed, {"port.md": "It is 7422."}))
    assert mem("learn", "port.md", cwd=renamed)["superseded"] == 1


@pytest.mark.slow
def test_a_person_can_join_two_repositories(tmp_path):
    top = repository(tmp_path / "shop", {"port.md": "It is 7311."}, f"{HOST}/acme/shop")
    mem("learn", "port.md", cwd=top)
    renamed = clone(top, tmp_path / "store", f"{HOST}/acme/store")
    assert mem("project", cwd=renamed)["project"] == "acme-store"
    joined = mem("project", "acme-shop", cwd=renamed)
    assert sorted(joined["checkouts"]) == [str(top), str(renamed)]
    write(renamed, {"port.md": "It is 7422."})
    assert mem("learn", "port.md", cwd=renamed)["superseded"] == 1
    assert "no git repository" in run("mem", "project", "shop", status=2).stderr


def test_the_password_of_a_remote_is_not_kept(tmp_path, home):
    project(new(tmp_path / "shop", "https://ada:p@ss-w0rd@git.example.invalid/acme/shop.git"))
    assert b"w0rd" not in (home / "log/.repositories.json").read_bytes()


def test_a_damaged_registry_is_named(tmp_path, home):
    write(home, {"log/.repositories.json": "{"})
    assert ".repositories.json is damaged" in run("mem", "status", status=3).stderr
