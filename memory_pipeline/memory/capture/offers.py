"""Note that a fix was shown for an open failure, so that the next run can judge it."""

from collections import defaultdict
from collections.abc import Sequence

from memory_pipeline.domain.capture_events import FixShown, Offer
from memory_pipeline.memory.capture.journal import Journal
from memory_pipeline.memory.capture.watch import Watch
from memory_pipeline.memory.lessons.lookup import Found
from memory_pipeline.memory.store import Store


def note_shown(store: Store, shown: Sequence[Found]) -> None:
    rivals = defaultdict(list)
    for one in (one for one in shown if one.signed.is_advice):
        rivals[tuple(sorted(one.signed.keys()))].append((one.match.project, one.match.id))
    offers = [Offer(keys, tuple(lessons)) for keys, lessons in rivals.items()]
    journal = Journal(store)
    if _news(journal.read(), offers):
        with journal.writing() as watch:
            journal.commit(watch, *_news(watch, offers))


def _news(watch: Watch, offers: Sequence[Offer]) -> list[FixShown]:
    """Each offer is for the latest open failure with its causes, and is noted once for a run."""
    news = []
    for offer in offers:
        fitting = (one for one in reversed(watch.open.values()) if one.last.shows(offer.keys))
        if (episode := next(fitting, None)) and not (
            episode.is_answered and offer in episode.offers
        ):
            news.append(FixShown(episode.last.pairing, offer))
    return news
