"""The parts of a report that follow the ledger: its title, the banner on top, and the next steps.

They are exchanged in the finished page, also in one that 0.1.0 wrote, so that nothing is drawn again.
"""

import re
from dataclasses import dataclass
from pathlib import PurePosixPath

from sidespin.hashing import digest
from sidespin.registry.ledger import Candidate, Ledger
from sidespin.registry.standing import VersionStanding, standing_of
from sidespin.report.templating import templates
from sidespin.storage.base import Store

# Users' text cannot pass for one of these, as its angle brackets are escaped.
_TITLE = re.compile(rb'<title>.*?</title>(<meta name="banner" content="\w+">)?')
_BANNER = re.compile(rb'<body>(<aside id="standing".*?</aside>)?', re.DOTALL)
_NEXT_STEPS = re.compile(rb'<dl class="next">.*?</dl>', re.DOTALL)


@dataclass(frozen=True)
class Banner:
    sport: str
    standing: VersionStanding
    outdated: bool
    """Whether the version has a newer verdict than the page's."""
    fallback: int | None
    """The version that a rollback would bring back, if this one is live or were approved."""
    approved_page: str | None
    """The name of the page that the version was last approved on."""

    @property
    def digest(self) -> str:
        """Stands near the top of the page."""
        return digest(self)

    def put_on(self, page: bytes) -> bytes:
        def rendered(name: str) -> str:
            values = {"version": self.standing.version, "approval": self.standing.approval}
            return templates().get_template(name).render(vars(self) | values, digest=self.digest)

        def exchanged(page: bytes, part: re.Pattern[bytes], text: str) -> bytes:
            return part.sub(lambda _: text.encode(), page, count=1)

        page = exchanged(page, _TITLE, rendered("title.html"))
        page = exchanged(page, _NEXT_STEPS, rendered("next.html"))
        return exchanged(page, _BANNER, "<body>" + rendered("banner.html"))


def banner_of(store: Store, ledger: Ledger, version: int, report: str) -> Banner:
    """For one of the version's reports, given by its key."""
    standing, approved = standing_of(store, ledger, version), approved_candidate(ledger, version)
    fallbacks = [earlier for earlier in ledger.champions if earlier != version]
    return Banner(
        sport=ledger.sport,
        standing=standing,
        outdated=report != ledger.candidate(version).report,
        fallback=fallbacks[-1] if fallbacks and standing.approval != "needs_evaluation" else None,
        approved_page=PurePosixPath(approved_key(approved.report)).name if approved else None,
    )


def approved_candidate(ledger: Ledger, version: int) -> Candidate | None:
    """The verdict that the version was last approved on."""
    approval = ledger.last_approval(version)
    return approval.candidate if approval else None


def approved_key(report: str) -> str:
    """Where a report is kept as it was when its verdict was approved."""
    return f"{report.removesuffix('.html')}-approved.html"
