"""What the commands of a run print, of the secrets that they were given."""

from tests.support import write
from tests.support.byte_search import holding


def test_a_commands_secrets_reach_neither_the_runs_record_nor_memory(shop, home, monkeypatch):
    exported, filed = "quokka7numbat2wombat", "velvet-otter-marmalade"
    write(shop.top, {".env": f"DB_PW={filed}\n"})
    monkeypatch.setenv("DEPLOY_TOKEN", exported)
    verify = '. ./.env; echo "error: refused $DEPLOY_TOKEN and $DB_PW"; test -f A.txt'
    shop.define(copy=[".env"], env=["DEPLOY_TOKEN"], verify=[verify]).without_reviewers().run()

    assert holding(home / "blobs", "refused [REDACTED] and [REDACTED]")
    places = holding(home, exported) + holding(home, filed)
    assert [place for place in places if not place.endswith("/.env")] == []
