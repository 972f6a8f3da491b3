"""A dataset's counts, and how each task would split it."""

from typing import Any

from mbbench.conversion import samples as conversion
from mbbench.data.log import EventLog
from mbbench.data.sources import Dataset
from mbbench.data.stats import log_statistics, pair_statistics
from mbbench.errors import unknown
from mbbench.ranking import data as ranking


def dataset_facts(dataset: Dataset, settings: dict[str, Any]) -> dict[str, Any]:
    content = dataset.content
    timed = conversion.Protocol.model_fields.keys() if isinstance(content, EventLog) else set()
    known = timed | ranking.Protocol.model_fields.keys()
    if unread := sorted(settings.keys() - known):
        raise unknown("setting", unread[0], known)

    facts: dict[str, Any] = {"dataset": dataset.name, "simulated": content.simulated}
    protocol = ranking.Protocol.checked(
        {k: v for k, v in settings.items() if k not in timed}, "settings"
    )
    if isinstance(content, EventLog):
        facts |= log_statistics(content)
        chosen = conversion.Protocol.checked(
            {k: settings[k] for k in settings.keys() & timed}, "settings"
        )
        facts["conversion"] = conversion.make_samples(content, chosen).counts()
    else:
        facts |= pair_statistics(content)
    if facts["behaviors"].get(protocol.target) or "target" in settings:
        facts["ranking"] = ranking.make_data(content, protocol).counts()
    return facts
