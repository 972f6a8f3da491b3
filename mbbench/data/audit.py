"""What could make a log's results misleading, whatever the task."""

import numpy as np

from mbbench.data.arrays import pair_key
from mbbench.data.findings import Finding, Plot, finding
from mbbench.data.log import SECOND, EventLog

_BOT_EVENTS, _BOT_MEDIANS = 1_000, 20
_BURST_EVENTS, _BURST_SECONDS = 100, 60
TIME_BINS = 36


def time_bins(times: np.ndarray, start: int, end: int) -> np.ndarray:
    return (times.clip(start, end) - start) * TIME_BINS // (end - start + 1)


def bin_times(start: int, end: int) -> np.ndarray:
    return start + (2 * np.arange(TIME_BINS) + 1) * (end - start) // (2 * TIME_BINS)


def activity_plot(per_user: np.ndarray, unit: str) -> Plot:
    users = np.bincount(np.log2(per_user[per_user > 0]).astype(int))
    starts = [f"{2**power:,}" for power in range(len(users))]
    return {
        "x_label": f"{unit} per user, from",
        "y_label": "Users",
        "x": starts,
        "y": users.tolist(),
    }


def audit_log(log: EventLog) -> list[Finding]:
    start, end = log.span
    duplicates = tied = strays = uncategorised = 0
    over_time, bursts = np.zeros(TIME_BINS, np.int64), np.zeros(len(log.user_ids), bool)
    for block in log.blocks():
        user, time = log.user[block], log.time[block]
        ties = (np.diff(time) == 0) & (np.diff(user) == 0)
        tied += ties.sum()
        rows = np.flatnonzero(np.r_[ties, False] | np.r_[False, ties])
        moment = (
            np.cumsum(~np.r_[False, ties][rows]) * len(log.behaviors) + log.behavior[block][rows]
        )
        duplicates += (np.diff(np.sort(pair_key(moment, log.item[block][rows]))) == 0).sum()
        strays += ((time < start) | (time > end)).sum()
        uncategorised += (log.category[block] < 0).sum()
        over_time += np.bincount(time_bins(time, start, end), minlength=TIME_BINS)
        lasted = time[_BURST_EVENTS:] - time[:-_BURST_EVENTS]
        quick = np.flatnonzero((lasted > 0) & (lasted <= _BURST_SECONDS * SECOND))
        bursts[user[quick[user[quick] == user[quick + _BURST_EVENTS]]]] = True

    per_user = np.diff(log.user_starts)
    most = max(_BOT_EVENTS, _BOT_MEDIANS * int(np.median(per_user)))
    bots = bursts | (per_user > most)
    bot_share = per_user[bots].sum() / len(log)
    first, last = (str(np.datetime64(time, "ms").astype("M8[s]")) for time in (start, end))
    timeline: Plot = {
        "x_label": "Time (UTC)",
        "y_label": "Events",
        "x": bin_times(start, end).tolist(),
        "y": over_time.tolist(),
    }
    return [
        finding(
            "duplicates",
            f"{duplicates:,} events repeat another's user, item, behavior and time, and are kept.",
            duplicates > 0.01 * len(log),
        ),
        finding(
            "tied times",
            f"{tied / len(log):.1%} of events share their time with the user's previous one; "
            "their order is the file's, and a click's history leaves them out.",
            tied > 0.2 * len(log),
        ),
        finding(
            "stray times",
            f"{strays:,} events lie far outside {first} to {last}, and are kept.",
            strays,
            timeline,
        ),
        finding(
            "bots",
            f"{bots.sum():,} users, with {bot_share:.1%} of the events, have over {most:,} events "
            f"or over {_BURST_EVENTS} in {_BURST_SECONDS} seconds; they may be bots, and are kept.",
            bot_share > 0.05,
            activity_plot(per_user, "Events"),
        ),
        finding(
            "missing categories",
            "The log has no categories, so no category edges or matches."
            if uncategorised == len(log)
            else f"{uncategorised:,} events ({uncategorised / len(log):.1%}) have no category.",
            uncategorised > 0.05 * len(log),
        ),
    ]
