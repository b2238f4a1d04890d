"""What the pages and the buttons of one run answer when that run is damaged."""

from collections.abc import Callable

from starlette.responses import Response

from memory_pipeline.domain.errors import ConflictError
from memory_pipeline.server.console.pages import Page, Work
from memory_pipeline.workflow.reports.skill_history import find_skill_run
from memory_pipeline.workflow.reports.status import status_of
from memory_pipeline.workflow.state.run_log import DamagedRunError, reporting_damage


def showing_damage(listing: str) -> Callable[[Work], Work]:
    """Have a run's page say what is damaged, with a way back to the list that it is in."""

    def decorate(work: Work) -> Work:
        def show(page: Page, name: str) -> Response:
            try:
                with reporting_damage(name):
                    return work(page, name)
            except DamagedRunError as error:
                return page.show("damaged", here=listing, name=name, reason=str(error))

        return show

    return decorate


def refusing_damage(work: Work) -> Work:
    """Have an action refuse a run that cannot be read."""

    def act(page: Page, name: str) -> Response:
        try:
            with reporting_damage(name):
                status_of(find_skill_run(page.store.home, page.project, name, anywhere=False))
        except DamagedRunError as error:
            raise ConflictError(str(error)) from error
        return work(page, name)

    return act
